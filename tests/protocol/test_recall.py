import re

from tests.harness import noise, text

SUMMARY = "This session is being continued from a previous conversation. We read some files."


def test_recall_by_id_is_exact(client):
    awkward = noise("a") + '\r\n\t"quoted" \\ \x00 \u2028 \ud83d 日本語  '
    client.type("Start.")
    client.read("a", awkward)
    client.read("b")
    name = re.search(r"Snipped (\w+)", client.snip("END-a"))[1]
    assert awkward in client.use("recall", id=f"[id:{name}]")


def test_recall_pages_a_long_result_without_losing_a_character(client):
    client.type("Start.")
    client.read("a", size=100_000)
    name = re.search(r"Snipped (\w+)", client.snip("END-a"))[1]
    pages = [client.use("recall", id=name, page=page) for page in (1, 2, "3", 4)]
    assert all(len(page) <= 40_000 for page in pages)
    assert noise("a", 100_000) in "".join(page.partition("]\n")[2] for page in pages[:3])
    assert "no page 4" in pages[3]


def test_recall_by_query_finds_only_what_was_removed(client):
    client.type("Start.")
    client.read("a", noise("a", 50_000) + "\nthe Launch code is heron-4471\n" + noise("z", 50_000))
    client.read("b", "launch code: in view")
    client.snip("END-a")
    found = client.use("recall", query="launch CODE")
    assert "the Launch code is heron-4471" in found and "in view" not in found and len(found) < 5000
    assert "Nothing removed matches" in client.use("recall", query="no such thing")


def test_recall_reaches_only_the_calls_own_ancestors(client):
    client.explore("a")
    client.read("secret")
    name = re.search(r"Snipped (\w+)", client.snip("END-secret"))[1]
    client.ask()
    del client.history[3:]
    assert "No message has the id" in client.use("recall", id=name)


def test_after_the_clients_compaction_old_ids_recall_but_do_not_snip(client):
    client.explore("a", "b")
    client.ask()
    old = client.sent.tag_of("END-a")
    client.history[:] = [{"role": "user", "content": [text(SUMMARY)]}, *client.history[3:5]]
    assert "Nothing was snipped" in client.use("snip", message_ids=[old])
    client.door.restart()
    assert noise("a") in client.use("recall", id=old)
    assert "Find the bug." in client.use("recall", query="find the bug")
    assert client.session.history()[0]["content"] == "Find the bug."


def test_a_result_that_the_client_cleared_can_still_be_recalled(client):
    client.explore("a", "b")
    client.ask()
    name = client.sent.tag_of("END-a")
    client.history[2] = {"role": "user", "content": [client.history[2]["content"][0] | {"content": "[cleared]"}]}
    client.type("Again.")
    assert noise("a") in client.use("recall", id=name)
    assert client.sent.tag_of("[cleared]") == name
