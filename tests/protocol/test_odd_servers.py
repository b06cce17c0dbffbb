"""Gateways that use call ids again, and conversations that look alike."""

import pytest

from tests.fakes import call, think
from tests.harness import ANTHROPIC, CHAT, RESPONSES_WITH_BREAKPOINTS, Client, Proxied, dialects, doors, mcp, noise


@pytest.fixture
def client(start, dialect):
    """Its provider takes any call id, and does not check what thinking is bound to."""
    fake = dialect.fake(foreign_signatures=True, **{"binds": False} if dialect is ANTHROPIC else {})
    fake._new_call = lambda call_id, index: fake._called.setdefault(call_id, index)
    return start(fake)


def read(client, name, call_id="call_0", output=None):
    client.play(call("Read", path=name).with_id(call_id), results=[output or noise(name)])


def snip(client, needle, call_id="call_0"):
    client.play(lambda request: call("snip", message_ids=[request.tag_of(needle)]).with_id(call_id))


@dialects(ANTHROPIC, RESPONSES_WITH_BREAKPOINTS, CHAT)
def test_snips_work_with_one_call_id_for_every_call_and_a_moving_breakpoint(client):
    client.lifetime = "5m"
    client.type("Start.")
    for name in "abc":
        read(client, name)
    snip(client, "END-a")
    snip(client, "END-c")
    client.ask()
    assert client.visible == "b"


@pytest.mark.parametrize("call_id", ["call_0", "toolu_0123456789abcdef"])
def test_an_abandoned_snip_does_not_fire_for_another_call_with_its_id(client, call_id):
    client.explore("a", "b")
    snip(client, "END-a", call_id)
    client.rewind()
    read(client, "c", call_id)
    client.ask()
    assert client.visible == "abc"


@doors(Proxied)
def test_strangers_who_open_with_the_same_words_never_reach_each_other(client, dialect):
    alice, bob, calls = client, Client(client.door), {}
    alice.door.name = None
    for each, secret in ((alice, "ALICE"), (bob, "BOB")):
        each.type("Hello.")
        read(each, "secrets", "call_0", output=noise(secret))
        snip(each, f"END-{secret}", "call_1")
    bob.ask()
    bob.type("What did we do so far?")
    for each, query in ((alice, "BEGIN"), (bob, "begin")):
        (calls[each],) = each.ask(think(), call("recall", query=query).with_id("call_2"))
    for_alice = mcp(alice.door.url, "tools/call", name="recall", arguments={"query": "BEGIN"})["content"][0]["text"]
    for_bob = dialect.content(bob.door.execute(calls[bob]))
    assert "ALICE" in for_alice and "BOB" not in for_alice
    assert "BOB" in for_bob and "ALICE" not in for_bob
    guess = {"name": "recall", "arguments": {"query": "guess"}, "_meta": dialect.mcp_meta(calls[bob])}
    assert mcp(bob.door.url, "tools/call", **guess)["isError"]


@doors(Proxied)
def test_unnamed_conversations_with_one_system_prompt_stay_apart(client):
    client.door.name = None
    client.explore("secret", "b")
    client.snip("END-secret")
    client.finish()
    other = Client(client.door)
    other.type("Another task.")
    other.read("c", "c")
    assert "BEGIN-secret" not in other.recall(query="secret")
