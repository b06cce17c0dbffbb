"""What happens when a provider refuses a request, or cannot be reached."""

import copy

import pytest

from tests.fakes import Rejected, call, cuts_in, fail, results_in, text_of, think
from tests.harness import Library, Proxied, doors, log


def fussy(dialect, objects):
    """A provider that refuses whatever it `objects` to, for a reason that ctxsnip cannot know."""

    class Fussy(dialect.provider):
        def _check(self, request):
            if objects(request):
                raise Rejected("messages: something is not to this gateway's liking")
            return super()._check(request)

    return Fussy(**dialect.fake_options)


def refusals(client):
    """How many there were. The test thereby says that it expects them."""
    count = len(client.fake.rejections)
    client.fake.rejections.clear()
    return count


def test_a_refused_cut_is_undone_once_and_the_user_is_told(start, dialect):
    client = start(fussy(dialect, lambda request: results_in(request) and "BEGIN-a" not in request.text))
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    (warning,) = client.door.warnings
    client.door.restart()
    client.read("d")
    assert "undone" in warning and refusals(client) == 1 and client.sent.tags
    replies = [
        list(filter(dialect.from_model, each)) for each in (client.sent.messages, client.history[: client.starts[-1]])
    ]
    assert replies[0] == replies[1]


def test_an_upstream_that_refuses_any_change_gets_none_from_then_on(start, dialect):
    client = start(fussy(dialect, lambda request: results_in(request) and request.tags))
    client.explore("a", "b", "c")
    client.door.restart()
    assert "Nothing was snipped" in client.use("snip", message_ids=["abc"])
    client.ask()
    assert refusals(client) == 2 and not client.sent.tags


def test_a_refusal_that_is_not_our_doing_reaches_the_client_and_changes_nothing(start, dialect):
    client = start(fussy(dialect, lambda request: "temperature" in request.body))
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    head, before = copy.deepcopy(client.head), client.sent
    client.head["temperature"] = 9
    with pytest.raises(Rejected, match="liking"):
        client.ask()
    client.head = head
    client.ask()
    assert refusals(client) and cuts_in([before, client.sent]) == [] and not client.door.warnings


@doors(Library)
def test_a_caller_with_a_loop_of_its_own_recovers_from_the_text_of_a_refusal(client):
    client.explore("a", "b")
    client.snip("END-a")
    assert "BEGIN-a" not in text_of(client.session.prepare(client.body()))
    assert client.session.recover("Overloaded", 529) is None
    retry = client.session.recover("Something is not to this gateway's liking.", 400)
    client.session.observe(client.fake.respond(retry))
    assert client.visible == "ab" and len(client.door.warnings) == 1


def test_a_window_smaller_than_listed_costs_one_refusal(start, dialect):
    client = start(dialect.fake(window=20_000), auto=True)
    client.type("Find the bug.")
    for name in "abcdefghijklmnopqrst":
        client.read(name, log(name, 9000))
    (refused,) = client.fake.rejections
    assert refusals(client) and "20000" in refused.message
    assert "BEGIN-t" in client.finish().text


@doors(Proxied)
def test_an_unreachable_upstream_is_reported_in_the_clients_format(client):
    client.door.stop_upstream()
    client.type("Hello.")
    with pytest.raises(Rejected, match=r"127\.0\.0\.1") as caught:
        client.ask()
    usual = client.fake.error(caught.value)
    assert caught.value.status == 502
    assert caught.value.body.keys() == usual.keys() - {"request_id"} and caught.value.body["error"] == usual["error"]


def test_a_refusal_that_passes_costs_no_cut(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.fake.script[:] = [fail(400, "Could not process image"), "Done."]
    client.door.send(client.body())
    client.ask()
    assert client.visible == "bc" and client.sent.tags and not client.door.warnings


@pytest.mark.parametrize("status", [429, 529])
def test_a_cut_survives_a_failed_request_and_the_retry_is_the_same(client, status):
    client.explore("a", "b")
    client.snip("END-a")
    with pytest.raises(Rejected) as refused:
        client.ask(fail(status))
    failed = client.sent.raw
    client.ask(think(), call("Read"))
    assert refused.value.status == status and client.sent.raw == failed
    assert len(client.session.boundaries()) == 1
