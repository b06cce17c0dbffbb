"""Rewinds, forks, restarts, and clients that rewrite their own history."""

import json

import pytest

from ctxsnip import Session
from tests.fakes import Rejected, cuts_in, extends, fail, last_result
from tests.harness import ANTHROPIC, DIALECTS, GATEWAY, RESPONSES_WITH_BREAKPOINTS, dialects, noise, system, text, user


def test_a_restart_sends_the_same_bytes(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.ask()
    first = client.sent.raw
    client.rewind()
    client.door.restart()
    client.ask()
    assert client.sent.raw == first


def test_after_a_restart_the_request_begins_as_before_and_recall_works(client):
    client.explore("a", "b")
    client.snip("END-a")
    before = client.finish()
    client.door.restart()
    assert noise("a") in client.recall(query="BEGIN-a")
    assert client.sent.messages[: len(before.messages)] == before.messages and client.visible == "b"


def test_a_restart_between_the_call_and_the_next_request_still_cuts(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.door.restart()
    client.ask()
    assert client.visible == "b"


def test_a_changed_option_does_not_alter_the_prefix(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    for options in ({"shadow": True}, {"auto": True, "keep_tools": ["Read"]}, {"auto": False}):
        client.door.options = options
        client.door.restart()
        client.read("d")
    assert cuts_in(client.fake.turns) == [3]


@dialects(*DIALECTS, GATEWAY)
@pytest.mark.parametrize("change", ["model", "prompt", "tools"])
def test_a_change_of_model_prompt_or_tools_keeps_the_cuts_and_later_thinking(client, change):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    if change == "prompt":
        client.instruct("You are an agent. It is Sunday.")
    else:
        client.head[change] = "claude-sonnet-5-6" if change == "model" else []
    client.read("d")
    newest = client.round(-1)[:-1]
    client.ask()
    assert client.visible == "bcd" and all(each in client.sent.messages for each in newest)


def test_a_rewind_drops_later_cuts_and_keeps_earlier_ones(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    fork = len(client.history)
    client.snip("END-b")
    uncut = client.sent
    client.ask()
    assert client.visible == "c"
    first_branch = client.history[:]

    del client.history[fork:]
    client.ask()
    assert client.visible == "bc" and extends(client.sent, uncut)

    client.history[:] = first_branch
    client.type("Back again.")
    client.ask()
    assert client.visible == "c"


def test_a_rewind_is_in_the_log_even_if_its_request_fails(client):
    client.explore("a", "b", "c")
    client.rewind(2)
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
    assert client.visible == "b"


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
    assert client.visible == "bc" and extends(client.sent, last_shared)
    assert noise("a") in client.recall(query="BEGIN-a")
    assert "BEGIN-d" not in json.dumps(client.session.log())


def test_a_late_fork_among_many_still_inherits_the_cuts_of_the_original(client):
    client.explore("a", "b")
    early = client.history[:]
    client.snip("END-a")
    client.read("c")
    late = client.history[:]
    for number, history in enumerate([early] * 14 + [late]):
        client.history[:] = history
        client.door.switch_to(f"fork{number}")
        client.ask()
    assert client.visible == "bc"


def test_a_fork_whose_first_request_is_a_compaction_gets_its_cuts_too(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask()
    client.door.name = "fork"
    client.door.restart()
    client.door.send(client.body(user(client.dialect.compaction_prompt)))
    assert client.visible == "b"


@dialects(ANTHROPIC, RESPONSES_WITH_BREAKPOINTS, GATEWAY)
def test_a_moving_breakpoint_and_string_or_block_form_are_the_same_message(client):
    client.lifetime = "5m"
    client.explore("a", "b")
    client.ask()
    client.type("More.")
    client.read("c")
    client.ask()
    assert cuts_in(client.fake.turns) == []
    assert len([line for line in client.session.log() if "message" in line]) == len(client.history)


def test_when_the_client_rewrites_its_opening_cuts_and_ids_carry_over_and_little_is_stored(client):
    client.type("Find the bug.")
    client.history.append(system("# Environment"))
    for name in "abc":
        client.read(name)
    client.snip("END-a")
    client.read("d")
    name = client.sent.tag_of("END-b")

    parts = map(client.dialect.text, ("<system-reminder>\n# Environment\n</system-reminder>", "Find the bug."))
    client.history[client.at("Find the bug.") : client.starts[0]] = [user(list(parts))]
    client.ask()
    assert client.visible == "bcd" and client.sent.tag_of("END-b") == name
    assert json.dumps(client.session.log()).count("BEGIN-b") == 1


def test_results_that_the_client_regroups_stay_removed(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask()
    at, (made,) = client.at("END-a"), client.dialect.calls(client.round(0))
    client.history[at : at + 1] = client.dialect.answers([client.result(made, noise("a")), text("Typed while it ran.")])
    client.type("More.")
    client.ask()
    assert client.visible == "b" and "Typed while it ran." in client.sent.text


def test_a_client_that_tidies_a_calls_arguments_keeps_its_view(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    (made,) = client.dialect.calls(client.round(-1))
    made |= client.dialect.with_arguments(made, {"file_path": "c", "limit": 10})
    client.door.restart()
    client.read("d")
    client.ask()
    assert client.visible == "bcd" and cuts_in(client.fake.turns) == [3]


def ask_for_a_compaction(client):
    """In place of the next request, as a client does when the newest result fills its window."""
    (made,) = client.dialect.calls(client.round(-1))
    result = client.result(made, last_result(client.history))
    last = client.dialect.answers([result, text(client.dialect.compaction_prompt)])
    client.door.send(client.head | {client.dialect.key: [*client.history[:-1], *last]})


def test_an_aside_gets_the_view_and_decides_nothing(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.snip("END-b")
    lines = len(client.session.log())
    ask_for_a_compaction(client)
    assert client.visible == "bc" and len(client.session.log()) == lines
    client.ask()
    assert client.visible == "c"


def test_a_compaction_that_leaves_out_the_newest_reply_still_gets_the_cut_made_for_it(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask()
    client.rewind()
    ask_for_a_compaction(client)
    assert client.visible == "b"


def test_a_cut_by_hand_reaches_a_running_conversation_and_can_be_undone(client):
    client.explore("a", "b", "c")
    client.ask()
    done = client.session.snip(client.sent.tag_of("END-a"), client.sent.tag_of("END-b"))
    client.type("More.")
    client.read("d")
    assert client.visible == "c" and done.boundary.snip_metadata.trigger == "user"
    client.session.undo()
    client.read("e")
    assert client.visible == "abcd"
    assert client.session.boundaries() == []


def test_a_cut_by_hand_while_a_response_is_under_way_applies_after_it(client):
    client.explore("a", "b")

    def meanwhile(request):
        Session("talk", store=client.door.store).snip(ids=[request.tag_of("END-a")])
        return "Done."

    client.ask(meanwhile)
    client.type("More.")
    client.ask()
    assert client.visible == "b"


def test_a_pin_holds_against_the_model_and_brings_a_round_back(client):
    client.explore("a", "b")
    client.ask()
    a, b = client.sent.tag_of("END-a"), client.sent.tag_of("END-b")
    client.session.pin(a)
    client.type("Tidy up.")
    assert "pinned" in client.use("snip", message_ids=[a, b])
    client.read("c")
    assert client.visible == "a"
    client.session.pin(b)
    client.ask()
    assert client.visible == "abc"


def test_recall_reaches_what_a_summary_of_the_later_part_replaced(client):
    client.explore("a", "c")
    client.snip("END-c")
    client.finish()
    at = len(client.history) - 1
    client.read("b")
    client.finish()
    short = client.sent.tag_of("END-b")
    client.history[at:] = [user("This session is being continued from a previous conversation. It read b.")]
    client.type("Go on.")
    assert noise("b") in client.recall(id=short)
    assert noise("a") in client.sent.text and noise("c") not in client.sent.text
    client.session.undo()
    client.ask()
    assert noise("c") in client.sent.text
