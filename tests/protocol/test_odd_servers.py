"""Gateways that use call ids again, sign nothing, or fail once for no reason."""

import pytest

from ctxsnip import Session
from tests.fakes import Anthropic, call, cuts_in, fail, raw, think
from tests.harness import Client, Proxied, client_through, mcp, noise, text


class Lax(Anthropic):
    def __init__(self, **options):
        super().__init__(binds=False, foreign_signatures=True, **options)

    def _new_call(self, call_id, index):
        pass


def read(client, name, call_id="call_0", *said, output=None):
    client.ask(*said, call("Read", path=name).with_id(call_id))
    client.answer({"type": "tool_result", "tool_use_id": call_id, "content": output or noise(name)})


def snip(client, needle, call_id="call_0"):
    (block,) = client.ask(lambda request: call("snip", message_ids=[request.tag_of(needle)]).with_id(call_id))
    client.answer(client.door.execute(block))


def visible(client):
    return "".join(name for name in "abcdef" if f"BEGIN-{name}" in client.sent.text)


def test_one_call_id_for_every_call_and_a_moving_marker(door, tmp_path):
    with client_through(door, tmp_path, Lax()) as client:
        client.marks = True
        client.type("Start.")
        for name in "abc":
            read(client, name)
        snip(client, "END-a")
        snip(client, "END-c")
        client.ask()
        assert visible(client) == "b" and not client.fake.rejections


@pytest.mark.parametrize("call_id", ["call_0", "toolu_0123456789abcdef"])
def test_an_abandoned_snip_does_not_fire_for_another_call_with_its_id(door, tmp_path, call_id):
    with client_through(door, tmp_path, Lax()) as client:
        client.explore("a", "b")
        snip(client, "END-a", call_id)
        del client.history[-2:]
        read(client, "c", call_id)
        client.ask()
        assert visible(client) == "abc"


@pytest.mark.parametrize("signature", ["", "always the same"])
def test_thinking_that_is_not_really_signed_keeps_rounds_apart(signature):
    session, history, sent = Session(store=":memory:", auto=False), [{"role": "user", "content": "Start."}], []
    for name in "abcd":
        sent.append(session.prepare(messages=history))
        thought = {"type": "thinking", "thinking": name, "signature": signature}
        content = [thought, {"type": "tool_use", "id": name, "name": "Read", "input": {}}]
        session.observe({"content": content})
        result = {"type": "tool_result", "tool_use_id": name, "content": noise(name)}
        history += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    resumed = Session(session.name, store=session.conversation.history.journal.store)
    assert cuts_in(sent) == []
    assert len(resumed.snip(resumed.records()[2].id).boundary.snip_metadata.removed_uuids) == 2


def test_a_refusal_that_passes_costs_no_cut(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.fake.script[:] = [fail(400, "Could not process image"), "Done."]
    client.door.send(client.body())
    client.ask()
    assert visible(client) == "bc" and client.sent.tags and not client.door.warnings


def test_results_that_a_program_will_parse_get_no_tag(client):
    client.type("Start.")
    server = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
    caller = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    client.ask(raw(server), raw({"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {}, "caller": caller}))
    client.answer({"type": "tool_result", "tool_use_id": "toolu_1", "content": '{"rows": []}'})
    client.ask()
    assert client.sent.messages[-1] == client.history[-2]


def test_no_tag_stands_between_results_that_come_in_separate_messages(client):
    client.type("Start.")
    found = [{"type": "search_result", "source": "s", "title": "t", "content": [text("x")]}]
    for block in client.ask(call("Read"), call("Read")):
        client.answer({"type": "tool_result", "tool_use_id": block["id"], "content": found})
    client.ask()
    assert len(client.sent.tags) == 2


def test_manual_thinking_in_one_long_loop_stays_inside_the_window(door, tmp_path):
    with client_through(door, tmp_path, Anthropic(window=40_000), auto=True, window=40_000) as client:
        client.head["thinking"] = {"type": "enabled", "budget_tokens": 500}
        client.type("Read everything.")
        for number in range(40):
            client.read(f"file{number}", size=6000)
        assert client.session.boundaries() and not client.fake.rejections


def test_a_late_fork_among_many_still_inherits_the_cuts_of_the_original(client):
    client.explore("a", "b")
    early = client.history[:]
    client.snip("END-a")
    client.read("c")
    late = client.history[:]
    for number, history in enumerate([early] * 14 + [late]):
        client.history[:], client.door.name = history, f"fork{number}"
        if not isinstance(client.door, Proxied):
            client.door.restart()
        client.ask()
    assert visible(client) == "bc"


def test_a_summary_in_the_callers_own_words_leaves_the_past_within_reach(client):
    client.explore("a", "b")
    client.ask()
    client.history[:] = [{"role": "user", "content": "So far: we read a file."}, *client.history[3:5]]
    assert noise("a") in client.use("recall", query="BEGIN-a")


def test_strangers_who_open_with_the_same_words_never_reach_each_other(tmp_path):
    with client_through(Proxied, tmp_path, Lax()) as alice:
        alice.door.name, bob, calls = None, Client(alice.door), {}
        for client, secret in ((alice, "ALICE"), (bob, "BOB")):
            client.type("Hello.")
            read(client, "secrets", "call_0", output=noise(secret))
            snip(client, f"END-{secret}", "call_1")
        bob.ask()
        bob.type("What did we do so far?")
        for client, query in ((alice, "BEGIN"), (bob, "begin")):
            (calls[client],) = client.ask(think(), call("recall", query=query).with_id("call_2"))
        for_alice = mcp(alice.door.url, "tools/call", name="recall", arguments={"query": "BEGIN"})["content"][0]["text"]
        for_bob = bob.door.execute(calls[bob])["content"]
        assert "ALICE" in for_alice and "BOB" not in for_alice
        assert "BOB" in for_bob and "ALICE" not in for_bob
        assert bob.door.execute(calls[bob] | {"input": {"query": "guess"}}).get("is_error")
