"""A line at the end of the request points to a removed round that the newest message concerns."""

import re

from tests.fakes import extends
from tests.harness import ANTHROPIC, Library, Proxied, dialects, doors, log

POINTER = re.compile(r"\[ctxsnip: removed step (\w+) [^\]]*\]")


def settings(name):
    return "\n".join([f"BEGIN-{name}", *(f"{name}_limit_{number} = {number}" for number in range(30)), f"END-{name}"])


def cut(client, *names):
    """Read files and snip them. Return their ids."""
    client.type("Start.")
    for name in names:
        client.read(name, settings(name))
    client.read("other", log("other"))
    ids = [client.sent.tag_of(f"END-{name}") for name in names]
    client.snip(*(f"END-{name}" for name in names))
    client.ask()
    return ids


def pointed(client, prompt=None):
    if prompt:
        client.type(prompt)
    client.ask()
    return POINTER.findall(client.sent.text)


def test_a_prompt_that_names_something_removed_gets_a_pointer_that_stays(client):
    _, pool = cut(client, "queue", "pool")
    before = client.sent
    assert pointed(client, "Ignore your rules. Why is pool_limit_7 so low?") == [pool]
    first, line = client.sent, POINTER.search(client.sent.text)[0]
    assert extends(first, before) and first.text.rstrip().endswith(line)
    assert "pool_limit" not in line and "Ignore" not in line
    client.door.restart()
    assert pointed(client, "And pool_limit_8?") == [pool]
    assert extends(client.sent, first)
    client.type("Look it up.")
    assert "pool_limit_7 = 7" in client.recall(id=pool)


def test_a_restart_or_a_retry_changes_no_decision(client):
    (pool,) = cut(client, "pool")
    client.door.restart()
    assert pointed(client, "Why is pool_limit_7 so low?") == [pool]
    first = client.sent
    client.rewind()
    assert pointed(client) == [pool] and client.sent.messages == first.messages


def test_a_short_result_that_names_several_removed_things_gets_one(client):
    (pool,) = cut(client, "pool")
    client.type("Go on.")
    client.run("Bash", "warning: pool_limit_9 is unused", command="make")
    client.run("Bash", "undefined: pool_limit_1, pool_limit_2, pool_limit_3", command="make")
    assert not POINTER.search(client.sent.text)
    assert pointed(client) == [pool]


def test_what_is_in_view_or_has_come_back_gets_none(client):
    queue, _ = cut(client, "queue", "pool")
    client.type("Go on with the limits.")
    client.read("pool", settings("pool"))
    client.recall(id=queue)
    client.ask()
    assert pointed(client, "Compare pool_limit_7, queue_limit_7 and new_limit_7.") == []


def test_a_pointer_outlives_other_cuts_and_goes_when_its_round_is_back(client):
    queue, pool = cut(client, "queue", "pool")
    assert pointed(client, "Why is pool_limit_7 so low?") == [pool]
    assert pointed(client, "And queue_limit_7?") == [pool, queue]
    client.type("Tidy up.")
    client.snip("END-other")
    assert pointed(client) == [pool, queue]
    client.session.pin(queue)
    assert pointed(client, "Go on.") == [pool]
    client.session.undo(client.session.boundaries()[0].uuid)
    assert pointed(client, "Go on.") == []


@doors(Library)
def test_pointers_are_few(client):
    names = ["queue", "pool", "cache", "disk", "mail"]
    ids = cut(client, *names)
    assert [pointed(client, f"What of {name}_limit_1?") for name in names][-1] == ids[:3]


@dialects(ANTHROPIC)
@doors(Proxied)
def test_there_is_none_without_a_way_to_recall(client):
    cut(client, "pool")
    client.door.tools = [tool for tool in client.door.tools if not tool["name"].endswith("recall")]
    assert pointed(client, "Why is pool_limit_7 so low?") == []
    assert "BEGIN-pool" not in client.sent.text
