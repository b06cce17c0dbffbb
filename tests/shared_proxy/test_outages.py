"""Two replicas, each with a link of its own to the database."""

import contextlib
import threading

import anthropic
import pytest

from ctxsnip import Options
from ctxsnip.proxy.auth import Tokens
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.fakes import Anthropic, extends, plain, serve
from tests.harness import Client, post
from tests.postgres.link import Link
from tests.shared_proxy.rig import LISTED, Balanced, boundaries, entries, eventually


class Pair:
    def __init__(self, stack, postgres, store):
        self.fake = Anthropic()
        upstream = stack.enter_context(serve(self.fake))
        self.links = [stack.enter_context(Link(postgres, store)) for _ in range(2)]
        configs = [ProxyConfig(upstream=upstream.url, store=k.url, options=Options(auto=False)) for k in self.links]
        self.a, self.b = (stack.enter_context(running(config, tokens=Tokens(LISTED))).url for config in configs)
        stack.callback(self.set, "up")
        self.door = Balanced(self.fake, store, [self.a])
        self.door.sdk.max_retries = 0
        self.client = Client(self.door)

    def set(self, state):
        for link in self.links:
            link.state = state

    def assert_whole(self):
        eventually(lambda: plain(self.client.session.history()) == plain(self.client.history))
        logged = entries(self.door.store, "talk")
        assert len({entry["uuid"] for entry in logged}) == len(logged)


@pytest.fixture
def pair(postgres, postgres_store):
    with contextlib.ExitStack() as stack:
        yield (made := Pair(stack, postgres, postgres_store))
    assert not made.fake.rejections


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("ctxsnip.proxy.relay._WAIT_SECONDS", 0)


def with_a_cut(pair):
    pair.client.explore("one", "two")
    pair.client.snip("BEGIN-one", force=True)
    pair.client.read("three")
    return pair.client


def test_a_replica_that_is_up_to_date_keeps_its_cuts_and_adds_none(pair):
    client = with_a_cut(pair)
    client.snip("BEGIN-two", force=True)
    pair.set("down")
    client.read("four")
    assert "Nothing was snipped" in client.snip("BEGIN-three", force=True)
    client.read("five")
    assert "END-one" not in client.sent.text
    assert "END-two" in client.sent.text
    assert eventually(lambda: b"away" in post(pair.a, "/ctxsnip/health", None, method="GET")[1])

    pair.set("up")
    eventually(lambda: b'"five"' in b"".join(pair.door.store.read("talk")))
    pair.door.go_round(pair.b)
    client.ask()
    assert "END-two" not in client.sent.text
    assert "END-three" in client.sent.text
    pair.assert_whole()


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
@pytest.mark.parametrize("name", ["talk", "a fork"])
def test_a_replica_that_may_be_behind_sends_nothing_and_asks_for_a_retry(pair, impatient, path, name):
    client = with_a_cut(pair)
    pair.set("down")
    before, body = client.sent, client.body() | {"tools": [*client.head["tools"], *pair.door.tools]}
    status, _, headers = post(pair.b, path, body, pair.door.headers | {"x-ctxsnip-conversation": name})
    assert (status, headers["x-should-retry"]) == (503, "true")
    assert client.sent is before


def test_a_fork_that_was_turned_away_still_inherits_its_cuts(pair, impatient):
    client = with_a_cut(pair)
    fork = Client(Balanced(pair.fake, pair.links[0].url, [pair.b], "fork"))
    fork.history, fork.door.sdk.max_retries = client.history, 0
    pair.links[1].lose_answer_to(b"ctxsnip_labels WHERE", then="down")
    with pytest.raises(anthropic.InternalServerError):
        fork.ask()
    pair.set("up")
    fork.ask()
    assert extends(pair.fake.requests[-1], pair.fake.requests[-2])


def test_a_conversation_begun_in_an_outage_goes_on_elsewhere_right_after_it(pair):
    pair.set("down")
    pair.client.explore("one", "two")
    pair.door.go_round(pair.b)
    pair.door.sdk.max_retries = 2
    # The replica that holds the entries is the later one to get through.
    threading.Timer(0.3, setattr, (pair.links[1], "state", "up")).start()
    threading.Timer(0.8, pair.set, ["up"]).start()
    pair.client.ask()
    assert extends(pair.fake.requests[-1], pair.fake.requests[-2])
    pair.assert_whole()


@pytest.mark.parametrize("earlier", [[], ["one", "two"]])
def test_replicas_agree_again_once_one_that_was_cut_off_has_caught_up(pair, earlier):
    client = pair.client
    client.explore(*earlier)
    pair.links[0].state = "down"
    client.read("three")
    pair.door.go_round(pair.b)
    client.read("four")
    if not earlier:
        # With nothing of it in the log, the other replica cannot know of the tags. It mends that after one refusal.
        del pair.fake.rejections[:1]
    pair.set("up")
    responses = len(earlier) + 2
    eventually(lambda: sum("messageUuids" in entry for entry in entries(pair.door.store, "talk")) == responses)
    pair.door.go_round(pair.a, pair.b)
    client.read("five")
    for name in ("six", "seven"):
        client.read(name)
        assert extends(pair.fake.requests[-1], pair.fake.requests[-2])
    client.ask()
    assert plain(client.session.history()) == plain(client.history)


def test_a_boundary_whose_fate_is_unknown_holds_the_request_back(pair, impatient):
    client = with_a_cut(pair)
    client.snip("BEGIN-two", force=True)
    pair.links[0].lose_answer_to(b"snip_boundary", then="down")
    for _ in range(2):
        with pytest.raises(anthropic.InternalServerError):
            client.ask()
    pair.set("up")
    client.ask()
    assert "END-two" not in client.sent.text
    assert len(boundaries(pair.door.store, "talk")) == 2


def test_a_response_whose_fate_is_unknown_is_stored_once(pair):
    client = with_a_cut(pair)
    pair.door.meanwhile = [lambda _: pair.links[0].lose_answer_to(b"messageUuids", then="down")]
    client.read("four")
    assert pair.links[0].state == "down"
    pair.set("up")
    client.ask()
    pair.assert_whole()


def test_a_call_that_cannot_be_looked_up_is_answered_in_plain_words(pair, impatient):
    client = with_a_cut(pair)
    pair.door.go_round(pair.a, pair.b)
    pair.links[1].state = "down"
    assert "call recall again later" in client.use("recall", query="BEGIN-one")
