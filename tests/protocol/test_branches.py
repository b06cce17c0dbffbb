"""Rewinds, forks, restarts, and clients that rewrite their own history."""

import copy
import json

import pytest

from ctxsnip import Session
from tests.fakes import Rejected, cuts_in, extends, fail
from tests.harness import client_through, noise, text


def visible(client):
    return "".join(name for name in "abcdef" if f"BEGIN-{name}" in client.sent.text)


def test_a_restart_sends_the_same_bytes(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.ask()
    first = client.sent.raw
    client.history.pop()
    client.door.restart()
    client.ask()
    assert client.sent.raw == first


def test_a_restart_between_the_call_and_the_next_request_still_cuts(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.door.restart()
    client.ask()
    assert visible(client) == "b"


def test_a_changed_option_does_not_alter_the_prefix(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    for options in ({"shadow": True}, {"auto": True, "keep_tools": ["Read"]}, {"auto": False}):
        client.door.options = options
        client.door.restart()
        client.read("d")
    assert cuts_in(client.fake.turns) == [3]


def test_a_rewind_drops_later_cuts_and_keeps_earlier_ones(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    fork = len(client.history)
    client.snip("END-b")
    client.ask()
    assert visible(client) == "c"
    first_branch = client.history[:]

    del client.history[fork:]
    client.ask()
    assert visible(client) == "bc"

    client.history[:] = first_branch
    client.type("Back again.")
    client.ask()
    assert visible(client) == "c"


def test_a_rewind_is_in_the_log_even_if_its_request_fails(client):
    client.explore("a", "b", "c")
    del client.history[3:]
    with pytest.raises(Rejected):
        client.ask(fail(529))
    client.door.restart()
    assert client.session.history() == client.history


def test_an_edited_prompt_keeps_the_cuts_made_before_it_only(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask()
    edited = len(client.history)
    client.type("Now this.")
    client.snip("END-b")
    client.ask()
    del client.history[edited:]
    client.type("No, this.")
    client.ask()
    assert visible(client) == "b"


def test_a_fork_under_a_new_id_inherits_the_cuts_of_the_shared_part_and_nothing_else(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    shared, last_shared = client.history[:], client.sent
    client.read("d")
    client.snip("END-b", "END-d")
    client.ask()

    client.history[:], client.door.name = shared, "fork"
    client.door.restart()
    client.read("e")
    assert visible(client) == "bc" and extends(client.sent, last_shared)
    assert noise("a") in client.use("recall", query="BEGIN-a")
    assert "BEGIN-d" not in json.dumps(client.session.log())


def test_a_fork_whose_first_request_is_a_compaction_gets_its_cuts_too(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask()
    client.door.name = "fork"
    client.door.restart()
    client.door.send(client.body({"role": "user", "content": "CRITICAL: Respond with TEXT ONLY. Summarise."}))
    assert visible(client) == "b"


def test_a_moving_cache_marker_and_string_or_block_form_are_the_same_message(client):
    client.marks = True
    client.explore("a", "b")
    client.ask()
    client.type("More.")
    client.read("c")
    client.ask()
    assert cuts_in(client.fake.turns) == []
    assert len([line for line in client.session.log() if "message" in line]) == len(client.history)


def test_when_the_client_rewrites_its_opening_cuts_and_ids_carry_over_and_little_is_stored(client):
    client.type("Find the bug.")
    client.history.append({"role": "system", "content": "# Environment"})
    for name in "abc":
        client.read(name)
    client.snip("END-a")
    client.read("d")
    name = client.sent.tag_of("END-b")

    reminder = text("<system-reminder>\n# Environment\n</system-reminder>")
    client.history[:2] = [{"role": "user", "content": [reminder, text("Find the bug.")]}]
    client.ask()
    assert visible(client) == "bcd" and client.sent.tag_of("END-b") == name
    assert json.dumps(client.session.log()).count("BEGIN-b") == 1


def test_results_that_the_client_regroups_stay_removed(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask()
    client.history[2] = copy.deepcopy(client.history[2])
    client.history[2]["content"].append(text("Typed while it ran."))
    client.type("More.")
    client.ask()
    assert visible(client) == "b" and "Typed while it ran." in client.sent.text


def test_a_client_that_tidies_a_calls_arguments_keeps_its_view(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.history[-2]["content"][-1]["input"]["limit"] = 10
    client.door.restart()
    client.read("d")
    client.ask()
    assert visible(client) == "bcd" and cuts_in(client.fake.turns) == [3]


def test_side_requests_get_the_view_and_decide_nothing(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.snip("END-b")
    lines = len(client.session.log())
    last = copy.deepcopy(client.history.pop())
    last["content"].append(text("CRITICAL: Respond with TEXT ONLY. Summarise."))
    client.door.send(client.body(last))
    assert visible(client) == "bc"
    client.history.append({"role": "user", "content": last["content"][:1]})
    assert len(client.session.log()) == lines

    client.ask()
    turn = client.sent
    client.door.send(client.body({"role": "user", "content": "[SUGGESTION MODE: what next?]"}))
    assert visible(client) == "c" and extends(client.sent, turn)
    assert "SUGGESTION" not in json.dumps(client.session.log())


def test_a_compaction_that_leaves_out_the_newest_reply_still_gets_the_cut_made_for_it(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask()
    last = copy.deepcopy(client.history[-2])
    last["content"].append(text("CRITICAL: Respond with TEXT ONLY. Summarise."))
    del client.history[-2:]
    client.door.send(client.body(last))
    assert visible(client) == "b"


def test_a_cut_by_hand_reaches_a_running_conversation_and_can_be_undone(client):
    client.explore("a", "b", "c")
    client.ask()
    done = client.session.snip(client.sent.tag_of("END-a"), client.sent.tag_of("END-b"))
    client.type("More.")
    client.read("d")
    assert visible(client) == "c" and done.boundary.snip_metadata.trigger == "user"
    client.session.undo()
    client.read("e")
    assert visible(client) == "abcd"
    assert client.session.boundaries() == []


def test_a_cut_by_hand_while_a_response_is_under_way_applies_after_it(door, tmp_path):
    with client_through(door, tmp_path) as client:
        client.explore("a", "b")

        def meanwhile(request):
            Session("talk", store=tmp_path).snip(ids=[request.tag_of("END-a")])
            return "Done."

        client.ask(meanwhile)
        client.type("More.")
        client.ask()
        assert visible(client) == "b" and not client.fake.rejections


def test_a_pin_holds_against_the_model_and_brings_a_round_back(client):
    client.explore("a", "b")
    client.ask()
    a, b = client.sent.tag_of("END-a"), client.sent.tag_of("END-b")
    client.session.pin(a)
    client.type("Tidy up.")
    assert "pinned" in client.use("snip", message_ids=[a, b])
    client.read("c")
    assert visible(client) == "a"
    client.session.pin(b)
    client.ask()
    assert visible(client) == "abc"
