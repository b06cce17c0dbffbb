import json
import re

from tests.fakes import call, think
from tests.harness import ANTHROPIC, GATEWAY, RESPONSES, dialects, noise


def clear(client, name):
    """As a client does to old results, to save room."""
    at = client.at(f"END-{name}")
    made = client.dialect.calls(client.history[:at])[-1]
    client.history[at : at + 1] = client.dialect.answers([client.result(made, "[cleared]")])


def test_recall_by_id_is_exact(client):
    awkward = noise("a") + '\r\n\t"quoted" \\ \x00 \u2028 \ud83d 日本語  '
    client.type("Start.")
    client.read("a", awkward)
    client.read("b")
    name = re.search(r"Snipped (\w+)", client.snip("END-a"))[1]
    assert awkward in client.recall(id=f"[id:{name}]")


def test_recall_pages_a_long_result_without_losing_a_character(client):
    client.type("Start.")
    client.read("a", size=100_000)
    name = re.search(r"Snipped (\w+)", client.snip("END-a"))[1]
    pages = [client.recall(id=name, page=page) for page in (1, 2, "3", 4)]
    assert all(len(page) <= 40_000 for page in pages)
    assert noise("a", 100_000) in "".join(page.partition("]\n")[2] for page in pages[:3])
    assert "no page 4" in pages[3]


def test_recall_by_query_finds_only_what_was_removed(client):
    client.type("Start.")
    client.read("a", noise("a", 50_000) + "\nthe Launch code is heron-4471\n" + noise("z", 50_000))
    client.read("b", "launch code: in view")
    client.snip("END-a")
    found = client.recall(query="launch CODE")
    assert "the Launch code is heron-4471" in found and "in view" not in found and len(found) < 5000
    assert "Nothing removed matches" in client.recall(query="no such thing")


def test_recall_reaches_only_the_calls_own_ancestors(client):
    client.explore("a")
    client.read("secret")
    name = re.search(r"Snipped (\w+)", client.snip("END-secret"))[1]
    client.ask()
    del client.history[client.starts[1] :]
    assert "No message has the id" in client.recall(id=name)


def test_after_the_clients_compaction_old_ids_recall_but_do_not_snip(client):
    client.explore("a", "b")
    client.ask()
    old, opening = client.sent.tag_of("END-a"), client.history[: client.starts[0]]
    client.compact([client.dialect.text(client.dialect.summary)], *client.round(1))
    assert "Nothing was snipped" in client.use("snip", message_ids=[old])
    client.door.restart()
    assert noise("a") in client.recall(id=old)
    assert "Find the bug." in client.recall(query="find the bug")
    assert client.session.history()[: len(opening)] == opening


def test_a_result_that_the_client_cleared_can_still_be_recalled(client):
    client.explore("a", "b")
    client.ask()
    name = client.sent.tag_of("END-a")
    clear(client, "a")
    client.type("Again.")
    assert noise("a") in client.recall(id=name)
    assert client.sent.tag_of("[cleared]") == name


def test_a_cut_round_stays_cut_and_can_be_recalled_once_the_client_clears_every_result(client):
    client.explore("a", "gone.log", "c")
    client.snip("END-gone")
    name = client.sent.tag_of("END-gone")
    client.finish()
    for each in ("a", "gone", "c"):
        clear(client, each)
    assert noise("gone.log") in client.recall(id=name)
    assert "gone.log" not in json.dumps(client.dialect.calls(client.sent.messages))


def test_a_summary_in_the_callers_own_words_leaves_the_past_within_reach(client):
    client.explore("a", "b")
    client.ask()
    client.compact("So far: we read a file.", *client.round(1))
    assert noise("a") in client.recall(query="BEGIN-a")


@dialects(ANTHROPIC, GATEWAY, RESPONSES)
def test_thinking_comes_back_as_text_and_nothing_sealed_does(client):
    client.type("Start.")
    client.play(think("The lock is taken twice."), call("Read", file_path="a"), results=[noise("a")])
    name = re.search(r"Snipped (\w+)", client.snip("END-a"))[1]
    sealed = re.findall(r'"(?:signature|encrypted_content)": "([^"]+)"', json.dumps(client.history))
    for found in (client.recall(id=name), client.recall(query="taking locks twice")):
        assert "--- thinking ---\nThe lock is taken twice." in found
        assert sealed and not any(each in found for each in sealed)


@dialects(ANTHROPIC, GATEWAY)
def test_a_query_finds_thinking_that_was_dropped_from_a_round_in_view(client):
    client.type("Start.")
    client.read("a")
    client.read("b")
    client.play(think("The lock is taken twice."), call("Read", file_path="c"), results=[noise("c")])
    client.snip("END-b")
    client.ask()
    client.type("Go on.")
    assert client.visible == "ac" and "taken twice" not in json.dumps(client.sent.messages)
    client.door.restart()
    found = client.recall(query="lock taken twice")
    assert "The lock is taken twice." in found and "BEGIN-c" not in found
    assert "The lock is taken twice." in client.session.recall(query="lock taken twice")
    assert "Nothing removed matches" in client.recall(query="BEGIN-c")
