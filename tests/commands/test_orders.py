"""Pinned files and a pause: orders that hold for the rest of a conversation."""

import pytest

from tests.fakes import call, extends, think
from tests.harness import Library, Proxied, client_through, noise
from tests.harness.dialect import DIALECTS

SUMMARY = "This session is being continued from a previous conversation that ran out of context. All was read."


def work_on(client, rounds=45, stem="more"):
    client.type("Go on.")
    client.read_each(*(f"{stem}{number}" for number in range(rounds)))
    client.ask()
    assert not client.fake.rejections
    return client.sent.text


def repeat(client, rounds=40):
    """All but the last of these results is stale, whatever the policy's weights."""
    client.type("Watch the build.")
    for _ in range(rounds):
        client.read("build.log")
    client.finish()


@pytest.mark.parametrize("dialect", DIALECTS, ids=str)
def test_a_pinned_file_comes_back_and_the_pin_follows_its_latest_copy(cli, dialect):
    with client_through(Library, cli.store, dialect=dialect, auto=True, window=30_000) as client:
        client.type("Find the bug.")
        client.read("src/db.py", noise("first"))
        assert "BEGIN-first" not in work_on(client)
        assert "Pinned src/db.py: its latest text is in view from the next request on" in cli("pin", "src/db.py")
        assert noise("first") in work_on(client, stem="other")

        client.type("Look again.")
        client.read("/shop/src/db.py", noise("second"))
        client.run("Edit", "Changed.", file_path="/shop/src/db.py", old_string="6543", new_string="PORT-5432")
        shown = work_on(client, stem="last")
        assert noise("second") in shown and "PORT-5432" in shown and "BEGIN-first" not in shown
        assert "Pinned: src/db.py" in cli("status", "-v")

        assert "Unpinned src/db.py" in cli("pin", "--remove", "db.py")
        assert "BEGIN-second" not in work_on(client, stem="end")
        assert cli.json("status")["pinned_files"] == []


@pytest.mark.parametrize("door", [Library, Proxied])
def test_a_file_pinned_before_it_is_read_holds_against_the_model_and_costs_no_rewrite(cli, door, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Makefile.am").write_text("all:")
    with client_through(door, cli.store) as client:
        client.explore("a")
        assert "once the model has read it" in cli("pin", "Makefile.am")
        client.read("Makefile.am")
        client.read("b")
        assert all(extends(*pair) for pair in zip(client.fake.turns[1:], client.fake.turns, strict=False))
        assert "the user pinned it" in client.snip("BEGIN-Makefile")


def test_a_path_means_the_file_where_you_stand(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    (tmp_path / "README").write_text("Ours.")
    with client_through(Library, cli.store, project=str(tmp_path)) as client:
        client.type("Read both.")
        client.read(f"{tmp_path}/README", noise("a"))
        client.read(f"{tmp_path}/docs/README", noise("b"))
        client.read("c")
        cli("pin", "README")
        client.snip("BEGIN-a", "BEGIN-b")
        client.ask()
        assert client.visible == "ac"
    assert "is a folder" in cli("pin", "docs/", status=1)
    assert "there is no file READ.ME" in cli("pin", "READ.ME", status=1)
    assert "is not pinned" in cli("pin", "--remove", "other.md", status=1)


@pytest.mark.parametrize("other", ["cat main.py", "cat /main.py", "cat /srv/{}/app/main.py"])
def test_another_file_of_that_name_does_not_replace_a_pinned_copy(cli, tmp_path, monkeypatch, other):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").touch()
    monkeypatch.chdir(tmp_path)
    with client_through(Library, cli.store, project=str(tmp_path)) as client:
        client.type("Find the bug.")
        client.read(f"{tmp_path}/app/main.py", noise("a"))
        cli("pin", "app/main.py")
        for name in "bc":
            client.run("Bash", noise(name), command=other.format(str(tmp_path).lstrip("/")))
        client.read("d")
        client.snip("BEGIN-a", "BEGIN-b")
        client.ask()
        assert client.visible == "acd"


def test_a_pin_by_id_outlasts_the_pin_of_its_file(cli, talk):
    talk.explore("x.py")
    talk.read("e")
    name = cli.id_of("BEGIN-x.py")
    cli("pin", "x.py")
    assert "Unpin the file" in cli("pin", "--remove", name, status=1)
    cli("pin", name)
    talk.read("x.py", noise("newer"))
    cli("pin", "--remove", "x.py")
    assert "the user pinned it" in talk.snip("BEGIN-x.py")
    assert "the user pinned it" not in talk.snip("BEGIN-newer")


def test_you_can_cut_a_pinned_file_and_pin_it_back(cli, talk):
    talk.type("Read it.")
    talk.read("x.py", noise("e"))
    talk.finish()
    cli("pin", "x.py")
    cli("snip", cli.id_of("BEGIN-e"))
    talk.finish()
    talk.finish()
    assert talk.visible == "ad"
    cli("pin", "x.py")
    talk.finish()
    assert talk.visible == "ade"


def test_a_pinned_file_never_fills_the_window(cli):
    with client_through(Library, cli.store, auto=True, window=30_000) as client:
        client.explore("big.py", "a")
        cli("pin", "big.py")
        for part in range(60):
            client.run("Read", noise(f"part{part}"), file_path="big.py", offset=part)
        assert noise("part59") in work_on(client)
        assert max(each.usage.prompt for each in client.fake.requests) < 30_000


def test_a_pause_stops_cuts_until_it_is_lifted_and_status_says_what_waits(cli):
    with client_through(Library, cli.store, auto=True) as client:
        client.explore("a")
        assert "Paused." in cli("pause") and "paused already" in cli("pause")
        repeat(client)
        found = cli.json("status")
        assert (found["cuts"], found["paused"], found["why_no_cut"]) == (0, True, "cuts are paused")
        preview = cli.json("snip", "--dry-run")["cut"]
        assert found["stale_tokens"] == preview["tokens_freed"] - preview["thinking_dropped"] > 20_000
        assert " · paused · " in (line := cli("status")) and line.endswith("k stale\n")

        assert "Resumed." in cli("resume") and "were not paused" in cli("resume")
        repeat(client)
        assert cli.json("status")["cuts"] > 0


@pytest.mark.parametrize("move", ["compact", "rewind"])
def test_orders_outlast_a_compaction_and_a_rewind(cli, move):
    with client_through(Library, cli.store, auto=True) as client:
        client.explore("a", "x.py", "b")
        cli("pause")
        cli("pin", "x.py")
        client.read("c")
        client.compact(SUMMARY) if move == "compact" else client.rewind(3)
        client.read("x.py", noise("again"))
        repeat(client)
        assert cli.json("cuts")["cuts"] == []
        client.type("Tidy up.")
        assert "the user pinned it" in client.snip("BEGIN-again")


def test_an_order_in_a_manual_turn_does_not_lose_a_snip_that_waits(cli):
    with client_through(Library, cli.store) as client:
        client.head |= {"model": "claude-opus-4-5", "thinking": {"type": "enabled", "budget_tokens": 1024}}
        client.head["max_tokens"] = 4096
        client.explore("a", "b", "x.py")
        client.finish()
        cli("pin", "x.py")
        client.read("c")
        assert "once this turn has ended" in cli("snip", cli.id_of("BEGIN-b"))
        client.play(think(), call("Read", file_path="x.py"), results=[noise("again")])
        client.read("d")
        client.finish()
        assert "the user pinned it" in client.snip("BEGIN-again")
        assert client.visible == "acd" and not client.fake.rejections
