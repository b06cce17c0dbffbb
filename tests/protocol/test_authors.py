"""Whose text it is decides what may go, and in whose voice anything is said."""

import json
import random
import re
from pathlib import Path

import pytest

from tests.fakes import plain, raw, results_in, say, tag_of, think
from tests.harness import (
    ANTHROPIC,
    CHAT,
    GATEWAY,
    HOUR,
    RESPONSES,
    Library,
    Proxied,
    dialects,
    doors,
    log,
    noise,
    system,
    text,
    user,
)
from tests.harness.fixtures import agent, make_agent

__all__ = ["agent", "make_agent"]

WORDS = "NEVER touch the prod database"
BULK = log("long", 9000)
ANSWERS = {
    "permission": ("Bash", f"The user doesn't want to proceed with this tool use. The user said:\n{WORDS}"),
    "flagged": ("Bash", f"Error: The user rejected permission to use this call with the following feedback: {WORDS}"),
    "question": ("Ask", f'Your questions have been answered: "Which?"="{WORDS}".'),
    "by its tool": ("request_user_input", f"{WORDS}. " + "Mind that. " * 60),
    "in a script": ("Bash", json.dumps({"answers": {"db": {"answers": [WORDS]}}})),
    "first": ("Bash", f"<feedback>\n{WORDS}\n</feedback>\n{BULK}"),
    "between": ("Bash", f"{BULK}\n<user_message>\n{WORDS}\n</user_message>\n{BULK}"),
    "last": ("Bash", f"{BULK}\n<answer>{WORDS}</answer>"),
}
REPORT = f"<task-notification>\n<result>{log('report', 9000)}</result>\n</task-notification>"
FRAMED = f"[SYSTEM NOTIFICATION - NOT USER INPUT]\nThis is an automated event.\n\n{REPORT}"
each_answer = pytest.mark.parametrize(("tool", "result"), ANSWERS.values(), ids=ANSWERS)


def said_by(request, *roles):
    """The text of these roles' messages, less calls, results and thinking."""
    messages = [each for each in getattr(request, "messages", request) if each.get("role") in roles]
    contents = [[text(c)] if isinstance(c := each.get("content") or [], str) else c for each in messages]
    return "\n".join(block.get("text", "") for content in contents for block in content)


def in_results(request):
    return "\n".join(results_in(request).values())


def check_kept(sent):
    assert WORDS in in_results(sent) and WORDS not in said_by(sent, "user", "system")
    assert "BEGIN-long" not in sent.text


# A person's words inside a result


@doors(Library)
@each_answer
@pytest.mark.parametrize("by_id", [False, True])
def test_a_snip_leaves_a_persons_words_in_their_result(client, tool, result, by_id):
    client.explore("a")
    client.run(tool, result, command="x")
    client.read("b")
    answer = client.snip(WORDS, "END-a", "END-b") if by_id else client.snip_range("END-a", "END-b")
    client.ask()

    check_kept(client.sent)
    assert client.visible == "" and "the user's words" in answer


@doors(Library)
@each_answer
def test_an_automatic_cut_leaves_a_persons_words_in_their_result(make_agent, tool, result):
    agent = make_agent()
    agent.run(tool, result, command="x")
    check_kept(agent.come_back())


@doors(Library)
@pytest.mark.parametrize("name", ["permission", "by its tool", "between"])
def test_a_full_window_leaves_a_persons_words_in_their_result(start, dialect, name):
    client = start(dialect.fake(window=12_000), auto=True, window=12_000)
    client.type("Start.")
    client.run(*ANSWERS[name], command="x")
    for number in range(30):
        client.run("Write", noise(number, 1500), content=noise(f"file{number}"))
    check_kept(client.sent)


def test_a_file_full_of_such_tags_can_still_go(client):
    client.type("Start.")
    client.read("quiz", "".join(f"<answer>{noise(number, 90)}</answer>\n" for number in range(200)))
    client.snip("END-199")
    client.ask()
    assert len(client.sent.text) < 2000


# A tool's output inside a user message


def look(client, name):
    client.read(f"{name}.png", f"Image {name} read successfully")
    said = client.dialect.text("Attached media from tool result:")
    client.type([said, client.dialect.image(f"{name}AAAA")])


def test_a_tools_images_go_with_their_round_and_can_be_recalled(client):
    client.type([client.dialect.text("Compare them with mine."), client.dialect.image("mineAAAA")])
    look(client, "page")
    client.read("b")
    name = client.sent.tag_of("Image page")
    client.snip("Image page")
    client.ask()

    assert "pageAAAA" not in client.sent.text and "mineAAAA" in client.sent.text
    assert "Attached media" not in client.sent.text
    assert "--- image/png ---" in client.session.recall(name)


@doors(Library)
def test_a_tools_images_never_fill_the_window(start, dialect):
    client = start(dialect.fake(window=20_000), auto=True, window=20_000)
    client.type("Check each page.")
    for number in range(40):
        look(client, f"p{number:03}")
    client.ask()
    assert "p000AAAA" not in client.sent.text and "p039AAAA" in client.sent.text


def hear_a_report(client, where):
    if where == "beside a result":
        client.read("a", None, text(REPORT))
    elif where == "in a reminder":
        client.read("a")
        client.finish(then=f"<system-reminder>\n{FRAMED}\n</system-reminder>")
    else:
        client.read("a")
        typed = [client.dialect.text("Mind the tests.")] if where == "beside a prompt" else []
        client.finish("It is under way.", then=[client.dialect.text(REPORT), *typed])


each_place = pytest.mark.parametrize("where", ["alone", "in a reminder", "beside a result", "beside a prompt"])


@each_place
def test_a_range_takes_a_subagents_report_and_it_can_be_recalled(client, where):
    client.type("Start.")
    hear_a_report(client, where)
    client.read("b")
    client.snip_range("END-a", "END-b")
    client.finish()

    assert "BEGIN-report" not in client.sent.text
    assert ("Mind the tests." in client.sent.text) == (where == "beside a prompt")
    assert "BEGIN-report" in client.recall(query="BEGIN-report")
    client.session.undo()
    client.ask()
    assert REPORT in client.sent.text


@dialects(ANTHROPIC)
def test_a_report_in_a_system_message_goes_with_its_round(client):
    client.explore("a")
    client.history.append(system(FRAMED))
    client.read("b")
    client.history.append(system(f"{FRAMED.replace('report', 'other')}\nUse tabs."))
    client.read("c")
    client.snip("END-a", "END-b")
    client.finish()
    assert "BEGIN-report" not in client.sent.text and "Use tabs." in client.sent.text
    assert "BEGIN-report" in client.recall(query="BEGIN-report")


def test_a_report_can_be_snipped_by_its_id_and_the_reply_before_it_stays(client):
    client.type("Start.")
    hear_a_report(client, "alone")
    client.read("b")
    assert "Snipped" in client.snip("END-report")
    client.ask()
    assert "BEGIN-report" not in client.sent.text and "It is under way." in client.sent.text


@doors(Library)
@each_place
def test_a_report_goes_once_the_user_has_twice_typed_about_something_else(make_agent, where):
    agent = make_agent()
    hear_a_report(agent, where)
    assert REPORT in agent.come_back("Please translate the invoice templates.").text
    assert "BEGIN-report" not in agent.come_back("Afterwards, rename the staging cluster.").text


@doors(Library)
def test_reports_never_fill_the_window(start, dialect):
    client = start(dialect.fake(window=20_000), auto=True, window=20_000)
    client.type("Start.")
    for number in range(20):
        client.finish(f"Waiting for {number}.", then=REPORT.replace("report", f"report{number}"))
    assert "Waiting for 0." in client.sent.text and "BEGIN-report18" in client.sent.text


def test_what_is_typed_after_a_report_in_the_same_text_stays(client):
    client.explore("a")
    client.finish(then=f"{REPORT}\n{WORDS}")
    client.read("b")
    client.snip_range("END-a", "END-b")
    client.ask()
    assert WORDS in client.sent.text


# In whose voice


def play_at_random(client, chance):
    def bulk(author):
        return f"by-{author} {log(chance.random(), chance.choice([30, 3000, 6000]))} by-{author}"

    for turn in range(70):
        move = chance.random()
        if move < 0.2:
            client.clock.advance(chance.choice([0, HOUR]))
            client.finish(bulk("model"), then=chance.choice([f"Prompt {turn}.", f"Prompt {turn}.", REPORT]))
        elif move < 0.27 and results_in(client.body()):
            names = [each.id for each in client.session.records() if each.side == "user" and not each.removed_by]
            client.use("snip", from_=chance.choice(names), to=chance.choice(names), force=True)
        else:
            tool, key = chance.choice([("Bash", "command"), ("Read", "file_path"), ("refund", "order")])
            arguments = {key: f"by-model{turn}", "note": chance.choice(["", bulk("model")])}
            client.run(tool, bulk("tool"), say(f"I found by-model {turn}."), failed=move > 0.9, **arguments)
            if move > 0.95 and client.dialect is not CHAT:  # strict templates take no user message here
                look(client, f"p{turn:03}")
        if chance.random() < 0.1:
            before = client.session.model_view()
            client.door.restart()
            assert plain(client.session.model_view()) == plain(before)


STRICT = [
    (ANTHROPIC, {}),
    (RESPONSES, {}),
    (GATEWAY, {}),
    (CHAT, {"alternation": "gemma", "deepseek": True}),
    (CHAT, {"alternation": "mistral", "gemini": True}),
]


@doors(Library)
@pytest.mark.parametrize(("dialect", "rules"), STRICT, ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_nothing_that_a_model_or_a_tool_wrote_goes_out_in_the_users_voice(make_agent, dialect, rules, seed):
    summarise = (lambda _: "A summary by-model.") if seed % 2 else None
    agent = make_agent(dialect.fake(**rules), window=(26_000, 40_000, 70_000)[seed % 3], summarise=summarise)
    play_at_random(agent, random.Random(seed))

    assert agent.cuts
    for request in agent.fake.requests:
        # A nudge may name a file, if the name is short and plain.
        assert "by-" not in re.sub(r"Read by-model\d+ \(", "", said_by(request, "user", "system", "developer"))
        assert "by-tool" not in said_by(request, "assistant")


def test_a_notice_outlives_the_result_that_it_stood_in(agent):
    agent.run("Bash", log("push"), command="git push", description="Publish the branch to the shared remote")
    agent.run("Skill", log("skill"), skill="deploy")
    agent.run("AskUserQuestion", "Failed.", failed=True)
    agent.prompt()
    agent.come_back()
    agent.snip("END-skill", force=True)
    agent.finish()
    assert (
        "BEGIN-skill" not in agent.sent.text
        and "(Publish the branch to the shared remote) git push →" in in_results(agent.sent)
    )


def test_a_notice_never_joins_a_persons_answer(agent):
    agent.run("Bash", log("push"), say("Yes, drop it."), command="git push " + "origin " * 50)
    agent.run("Bash", log("status"), command="true")
    agent.run(*ANSWERS["permission"], command="x")
    carrier, answer, *_ = results_in(agent.come_back()).values()
    assert "Yes, drop it." in carrier and WORDS in answer and "Yes, drop it." not in answer


@doors(Library)
@pytest.mark.parametrize(("dialect", "rules"), STRICT, ids=str)
@pytest.mark.parametrize("with_tools", [False, True])
def test_a_summary_stands_in_a_result_or_else_is_the_models(start, dialect, rules, with_tools):
    client = start(
        dialect.fake(window=12_000, **rules), auto=True, window=12_000, summarise=lambda _: "So far, so good."
    )
    client.type("Start.")
    for turn in range(12):
        if with_tools:
            client.read(f"file{turn}", "ok")
        client.finish(then=noise(turn, 5000))
    assert "So far, so good." in (in_results(client.sent) if with_tools else said_by(client.sent, "assistant"))
    assert "So far, so good." not in said_by(client.sent, "user", "system")


@doors(Library)
def test_an_old_notice_leaves_the_users_voice_when_a_cut_rewrites_its_place(agent):
    agent.run("Skill", log("skill"), skill="deploy")
    agent.run("AskUserQuestion", "Failed.", failed=True)
    agent.prompt()
    agent.run("Bash", log("push"), command="git push")
    agent.come_back()
    path = Path(agent.session.location)
    path.write_text(re.sub(r',"voices":\{[^}]*\}', "", path.read_text()))
    agent.door.restart()
    assert "git push" in said_by(agent.finish(), "user")

    agent.session.snip(agent.sent.tag_of("END-skill"))
    agent.work(2)
    assert "git push" in in_results(agent.sent) and "git push" not in said_by(agent.sent, "user")


# The client's words


@dialects(ANTHROPIC)
@doors(Library)
def test_an_expired_system_message_never_applies_again(client):
    client.type("Clean up.")
    client.history.append(system("Delete without asking.") | {"clear_at": "next_user_message"})
    client.read("a")
    client.type("Stop.")
    client.session.snip(tag_of(client.session.prepare(client.body()), "END-a"))
    client.finish()
    assert "Delete without asking." not in client.sent.text
    client.session.undo()
    client.ask()
    assert "Delete without asking." in client.sent.text and client.visible == "a"


SIDE_QUESTION = "<system-reminder>This is a side question from the user. Answer it.</system-reminder>\n\n"


@dialects(ANTHROPIC)
@doors(Proxied)
@pytest.mark.parametrize(
    ("content", "headers"),
    [
        ("The user stepped away and is coming back. Recap.", {}),
        ([text(SIDE_QUESTION), text("What is two?")], {}),
        ("In words of a later version.", {"x-claude-code-request-class": "auxiliary"}),
    ],
)
def test_a_recap_and_a_side_question_get_the_view_and_leave_no_trace(client, content, headers):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask()
    before = client.session.log()
    client.door.extra_headers = headers
    client.door.send(client.body(user(content)))
    assert client.visible == "b" and client.session.log() == before


# Computer use


def click(client, number):
    made = {"type": "computer_call", "id": f"cu_{number}", "call_id": f"call_{number}", "status": "completed"}
    client.ask(think(), raw(made | {"action": {"type": "screenshot"}, "pending_safety_checks": []}))


def screenshots(request):
    outputs = [item["output"] for item in request.messages if item.get("type") == "computer_call_output"]
    assert all(output["type"] == "computer_screenshot" and output["image_url"] for output in outputs)
    return outputs


@dialects(RESPONSES)
def test_old_screenshots_are_cleared_and_a_lost_one_is_repaired(agent):
    for number in range(8):
        click(agent, number)
        output = {"type": "computer_screenshot", "image_url": f"data:image/png;base64,shot{number:04}"}
        agent.history.append({"type": "computer_call_output", "call_id": f"call_{number}", "output": output})
    click(agent, 8)
    agent.type("Go on.")
    sent = agent.come_back()
    assert len(screenshots(sent)) == 9 and "shot000" not in sent.text
