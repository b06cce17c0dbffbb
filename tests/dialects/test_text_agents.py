"""Tool output that comes as user text, in each format. tests/agents has the real agents."""

import json

import pytest

from ctxsnip import Session
from ctxsnip.core.ids import short_id
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.agents.work import REMOVED, TASK, WINDOW, only_in_user_messages, page, pages_in, rewrites
from tests.commands.conftest import Commands
from tests.fakes import Anthropic, Chat, Responses, call, last_result, serve, tool_names
from tests.harness import post

FAKES = {
    "anthropic": lambda **options: Anthropic(**options),
    "responses": lambda **options: Responses(**options),
    "chat": lambda **options: Chat(alternation="gemma", **options),
}
FORMATS = pytest.mark.parametrize("name", FAKES)
DECLARED = {"tool_output": [r"OUTPUT:\n"]}
LONG = "Please keep the GREEN folder as it is. " * 60


def bash(command):
    return f"THOUGHT: go on.\n\n```bash\n{command}\n```"


def returned(text):
    return f"<returncode>0</returncode>\n<output>\n{text}</output>"


def calling(tool):
    return f"Calling tools:\n{[{'id': 'call_1', 'type': 'function', 'function': {'name': tool, 'arguments': {}}}]}"


class Loop:
    """An agent with no tools, which sends what it is given as a user message."""

    def __init__(self, name, store, **options):
        self.name, self.store, self.history = name, str(store), []
        self.fake = FAKES[name](window=WINDOW)
        self.restart(**options)

    def restart(self, **options):
        self.headless = options.get("headless")
        self.session = Session("talk", store=self.store, dialect=self.name, window=WINDOW, **options)

    def say(self, content, reply="Done."):
        self.history.append({"role": "user", "content": content})
        body = {"model": "some-model", "max_output_tokens" if self.name == "responses" else "max_tokens": 100}
        if self.headless:
            self.session.add(self.history[-1])
        else:
            body[self.fake.history_key] = self.history
        self.session.send(lambda **request: self.fake.then(reply).respond(request), body)
        self.history.append({"role": "assistant", "content": reply})
        assert not self.fake.rejections and not self.session.warnings

    def read(self, pages, framed=returned, reply=None):
        if not self.history:
            self.say(TASK, reply or bash("cat first"))
        for number in pages:
            self.say(framed(page(number)), reply or bash(f"cat after{number}"))
        return self

    def id_of(self, needle):
        records = self.session.records()
        pairs = zip(records, self.session.read(records), strict=True)
        return next(short_id(record.uuid) for record, message in pairs if needle in json.dumps(message))


def declared(text):
    return f"OUTPUT:\n{text}"


@FORMATS
def test_declared_output_goes_only_to_fit_and_the_cut_outlasts_the_pattern(name, tmp_path):
    loop = Loop(name, tmp_path, **DECLARED).read(range(6), declared)
    assert pages_in(loop.fake.last) == set(range(6)) and not rewrites(loop.fake.requests)

    loop.read(range(6, 14), declared)
    assert f"cat first\n```\n{REMOVED}]" in loop.fake.last.text
    assert not any(map(tool_names, loop.fake.requests)) and only_in_user_messages(loop.fake.requests)

    loop.restart()
    loop.say("Thanks.")
    assert not rewrites(loop.fake.requests[-2:])


@FORMATS
@pytest.mark.parametrize("headless", [False, True], ids=["with history", "headless"])
def test_once_the_replies_alone_fill_the_window_whole_rounds_go(name, headless, tmp_path):
    loop = Loop(name, tmp_path, headless=headless)
    loop.say(TASK, bash("ls"))
    for number in range(90):
        loop.say(returned(page(number)[-900:]), bash(f"echo {number} " + "and so on " * 90))
        if number == 20:
            loop.say(LONG, bash("ls"))
        if number == 70:
            loop.restart(headless=headless)

    assert TASK in loop.fake.last.text and LONG in loop.fake.last.text and "echo 0 " not in loop.fake.last.text
    assert set().union(*map(pages_in, loop.fake.requests)) == set(range(90))
    assert rewrites(loop.fake.requests[2:]) <= 90 // 6
    assert "END-0." in loop.session.recall(query="END-0")


@pytest.mark.parametrize(
    ("reply", "typed"),
    [
        ("What did you see?", f"Observation:\n{LONG}"),
        ("What did you see?", f"Error:\n{LONG}"),
        ("Run this:\n```bash\nls\n```", returned(LONG)),
        ("What did you see?", f"Please always provide EXACTLY ONE action in triple backticks, it says. {LONG}"),
        ("Ok.", f"I ran this command:\n\nmake\n\nAnd got this output:\n\n{LONG}"),
        ("What did you see?", f"\n# Fix any errors below, if possible.\n\n{LONG}"),
        (bash("ls"), f"{returned('a')}\n{LONG}"),
        (bash("ls"), [{"type": "text", "text": returned("a")}, {"type": "text", "text": LONG}]),
        (bash("ls"), [{"type": "text", "text": declared("a")}, {"type": "text", "text": LONG}]),
        (calling("user_input"), f"Observation:\n{LONG}"),
        (calling("askCustomer"), declared(LONG)),
        (calling("search"), f"Observation:\nnothing\nNew task:\n{LONG}"),
    ],
    ids=lambda value: str(value)[:22],
)
def test_what_a_person_may_have_written_stays(reply, typed, tmp_path):
    loop = Loop("chat", tmp_path, **DECLARED)
    loop.say(declared(TASK + " Really." * 60), reply)
    loop.say(typed, reply)
    loop.read(range(14), declared)

    assert REMOVED in loop.fake.last.text
    assert loop.fake.last.messages[:3] == loop.history[:3]


def test_a_tool_to_keep_is_known_by_its_written_call(tmp_path):
    loop = Loop("chat", tmp_path, keep_tools=["get_*"])
    loop.say(TASK, calling("get_policy"))
    loop.read(range(14), lambda text: f"Observation:\n{text}", calling("search"))

    assert pages_in(loop.fake.last) & {0, 1} == {0}


@FORMATS
def test_output_that_alone_overflows_shows_its_start(name, tmp_path):
    loop = Loop(name, tmp_path).read([0])
    loop.say(returned("".join(map(page, range(1, 30)))))

    assert loop.fake.last.text.count("<returncode>") == 2
    assert "page 1 line 0 " in loop.fake.last.text and "recall" not in loop.fake.last.text


@FORMATS
def test_it_is_shown_snipped_recalled_and_brought_back_by_hand(name, tmp_path):
    loop = Loop(name, tmp_path, **DECLARED).read(range(4), declared)
    first, second = loop.id_of("END-0."), loop.id_of("END-1.")

    def command(name, *arguments):
        return Commands(loop.store)(name, "talk", *arguments)

    assert f"Snipped {first}, {second}:" in command("snip", first, second)
    loop.read([4], declared)
    assert pages_in(loop.fake.last) == {2, 3, 4} and "cat after0" in loop.fake.last.text
    assert "recall" not in loop.fake.last.text

    shown = command("show")
    assert shown.count("[tool output]") == 5 and shown.count("cleared for the model") == 2
    assert page(1) in command("recall", second)

    command("undo")
    loop.read([5], declared)
    assert pages_in(loop.fake.last) == set(range(6))


def test_a_stranger_who_opens_like_an_aider_user_cannot_recall_their_files(tmp_path):
    def opening(files):
        said = ["I have *added these files to the chat* so you can go ahead and edit them.\n" + files, "Ok.", "Hello"]
        return [{"role": role, "content": text} for role, text in zip(("user", "assistant", "user"), said, strict=True)]

    def meanwhile(_):
        post(proxy.url, fake.path, {"model": "some-model", "messages": opening("SECRET")}, {})
        return call("recall", id=ids[0])

    fake = Chat(["Hi.", meanwhile, "Hi.", "Done."])
    config = {"store": str(tmp_path), "own_tools": True}
    with serve(fake) as upstream, running(ProxyConfig(upstream=upstream.url, **config)) as proxy:
        post(proxy.url, fake.path, {"model": "some-model", "messages": opening("SECRET")}, {})
        (log,) = tmp_path.glob("*.jsonl")
        ids = [short_id(each.uuid) for each in Session.resume(log).records()]
        post(proxy.url, fake.path, {"model": "some-model", "messages": opening("mine")}, {})

    assert "No message has the id" in last_result(fake.last) and "SECRET" not in fake.last.text
