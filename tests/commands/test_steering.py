"""snip, undo and pin, on conversations that are running."""

import pytest

from ctxsnip import Session
from ctxsnip.store.opening import open_store
from tests.commands.conftest import Commands
from tests.harness import Library, Proxied, client_through, noise


def next_request(client):
    client.type("Go on.")
    client.ask()
    return {name for name in "abcd" if f"BEGIN-{name} " in client.sent.text}


@pytest.mark.parametrize("door", [Library, Proxied])
def test_a_running_conversation_is_steered_from_its_next_request_on_any_store(door, store):
    cli = Commands(store)
    with client_through(door, store) as client:
        client.explore("a", "b", "c", "d")
        client.ask()
        a, b, c = (cli.id_of(f"BEGIN-{name}") for name in "abc")
        assert "from the next request on" in cli("snip", "--from", a, "--to", b)
        assert next_request(client) == {"c", "d"}
        cli("snip", "talk", f"[id:{c}]")
        assert next_request(client) == {"d"}
        cli("undo")
        assert next_request(client) == {"c", "d"}
        cli("pin", a)
        assert next_request(client) == {"a", "c", "d"}
        assert not client.fake.rejections
    assert noise("b") in cli("recall", b)
    assert cli.json("status")["cuts"] == 1
    assert cli.json("sessions")[0]["requests"] == cli.json("stats")["requests"] == 9
    cli("forget", "talk")
    assert cli.json("sessions") == []


def test_an_older_cut_is_undone_by_its_id(cli, talk):
    cli("snip", cli.id_of("BEGIN-a"))
    older = cli.json("show")["boundaries"][0]["id"]
    cli("undo", older)
    assert next_request(talk) == {"b", "c", "d"}
    assert f"cut {older} (undone)" in cli("show")
    assert "names no cut that is in force" in cli("undo", "talk", older, status=1)


def test_a_pin_holds_against_the_model_until_it_is_taken_out(cli, talk):
    name = cli.id_of("BEGIN-a")
    cli("pin", name)
    talk.type("Tidy up.")
    assert "the user pinned it" in talk.snip("BEGIN-a")
    cli("pin", "--remove", name)
    talk.snip("BEGIN-a")
    talk.ask()
    assert "BEGIN-a" not in talk.sent.text


def test_what_is_undone_or_pinned_is_not_cut_again_automatically(cli):
    with client_through(Library, cli.store, auto=True, window=30_000) as client:
        client.explore("a", "b", "c", "d")
        client.ask()
        cli("pin", cli.id_of("BEGIN-a"))
        cli("snip", cli.id_of("BEGIN-b"))
        cli("undo")
        client.explore(*(f"more{number}" for number in range(45)))
        client.ask()
        assert next_request(client) == {"a", "b"}


def test_a_budget_cuts_a_log_down(cli):
    with client_through(Library, cli.store) as client:
        client.explore(*(f"file{number}" for number in range(30)))
        client.ask()
        cli("snip", "--budget", 15_000)
        next_request(client)
        assert client.sent.usage.prompt <= 15_500 < client.fake.requests[-2].usage.prompt


def test_a_snip_that_can_take_nothing_says_why_and_fails(cli, talk):
    assert "the user's first message" in cli("snip", cli.id_of("Find the bug"), status=1)
    assert "is not the id of a message" in cli("snip", "talk", "zzzzzz", status=1)
    assert "Say what to cut" in cli("snip", status=2)
    assert "both --from and --to" in cli("snip", "--from", "abc", status=2)
    assert len(talk.session.boundaries()) == 1


def test_a_mistyped_conversation_does_not_steer_the_latest(cli, talk):
    name = cli.id_of("BEGIN-a")
    for words in (["snip", "tlak", name], ["pin", "tlak", name], ["undo", "tlak"]):
        assert "no conversation's id" in cli(*words, status=1)
    assert next_request(talk) == {"a", "d"}


def test_an_operator_picks_a_tenant(store):
    cli = Commands(store)
    session = Session("theirs", store=open_store(store).scoped("ada"))
    session.prepare(model="m", messages=[{"role": "user", "content": "Private."}])
    assert cli.json("sessions") == []
    assert "--tenant with one of: ada" in cli("sessions")
    assert "Private." in cli("show", "--tenant", "ada")
