"""Made the folder 0.1.0/. RUN IT ONLY AT COMMIT 6970f6f, the release whose logs that folder keeps.

    git worktree add ../release 6970f6f && cp -r tests/released ../release/tests/ && cd ../release
    make .venv/.dev && .venv/bin/python -m tests.released.generate

Never make the folder afresh to mend a failing test: users have logs like these. A later release adds its own folder.
Every conversation is made up, and the clock and the ids are fixed.

    logs/             the file store, as the release wrote it
    postgres.sql.xz   pg_dump's plain SQL for a PostgreSQL store in which the release held the same conversations
    answers.json.xz   for each log, what the release answered and sent next
"""

import contextlib
import copy
import itertools
import json
import lzma
import os
import random
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path
from unittest import mock

from ctxsnip import Session
from tests.fakes import call, say, think
from tests.postgres.server import Postgres, find_programs
from tests.released import ways
from tests.released.ways import page

RELEASE = "6970f6f"
FOLDER = Path(__file__).with_name("0.1.0")
START = 1_798_804_800.0  # noon UTC on 1 January 2027
MODELS = {"anthropic": "claude-opus-5-6", "responses": "gpt-5.5", "chat": "gpt-4.1"}
# Given, like the window, so that no later price list changes what is sent.
PRICES = {"input": 4.0, "output": 20.0, "read": 0.2, "write": 5.0, "write_hour": 8.0}
SYSTEM = "You look after an orchard's records. " * 50
SUMMARY = "This session is being continued from a previous conversation that ran out of context. Pears were counted."


class Clock:
    now = START

    def __call__(self):
        return self.now


clock = Clock()


class Agent:
    """Plays a client that keeps its whole history and, through the fake's script, the model."""

    def __init__(self, stack, store, name, way, dialect, header=None, summarise=None, **options):
        options = {"window": 200_000, "prices": PRICES, **options}
        self.setup = {"name": name, "way": way, "dialect": dialect, "header": header, "options": options}
        self.store, self.dialect, self.log, self.history, self.breakpoints = store, dialect, name, [], False
        self.fake, ids = ways.FAKES[dialect](clock=clock), random.Random(name)
        self.fake._ids = (f"{ids.getrandbits(80):020x}" for _ in itertools.count())
        more = {"summarise": summarise} if summarise else {}
        self.way = stack.enter_context(ways.through(self.setup, store, self.fake, **more))
        tools = [(each, "", {"type": "object"}) for each in ("Read", "order_saplings")]
        if way == "proxy":
            prefix = "ctxsnip_" if dialect == "chat" else "mcp__ctxsnip__"
            listed = self.way.mcp("tools/list", {})["tools"]
            tools += [(prefix + each["name"], each["description"], each["inputSchema"]) for each in listed]
        self.head = {"model": MODELS[dialect], **self._fields(tools)}

    def _fields(self, tools):
        functions = [{"name": name, "description": text, "parameters": schema} for name, text, schema in tools]
        if self.dialect == "chat":
            return {"tools": [{"type": "function", "function": each} for each in functions]}
        if self.dialect == "responses":
            declared = [{"type": "function", **each} for each in functions]
            return {"tools": declared, "store": False, "include": ["reasoning.encrypted_content"]}
        declared = [{"name": name, "description": text, "input_schema": schema} for name, text, schema in tools]
        return {"tools": declared, "max_tokens": 300, "thinking": {"type": "adaptive"}}

    @property
    def session(self):
        return Session.resume(self.log, store=self.store)

    def request(self):
        messages = copy.deepcopy(self.history[-1:] if self.setup["way"] == "headless" else self.history)
        if self.breakpoints:
            self._breakpoint(messages[-1])
        return self.head | {"input" if self.dialect == "responses" else "messages": messages}

    def _breakpoint(self, message):
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        message["content"][-1]["cache_control"] = {"type": "ephemeral"}

    def type(self, text):
        self.history.append({"role": "user", "content": text})

    def ask(self, *turns):
        """Send the history, and return the reply's calls as (id, name, arguments, the call itself)."""
        clock.now += 5
        self.fake.script[:] = turns or [[think(), "Done."]]
        reply = self.way.send(self.request())
        for thread in threading.enumerate():
            if thread.name == "ctxsnip-summary":
                thread.join()
        assert not self.fake.rejections and not self.way.warnings()
        if self.dialect == "anthropic":
            self.history.append({"role": "assistant", "content": reply["content"]})
            return [(c["id"], c["name"], c["input"], c) for c in reply["content"] if c["type"] == "tool_use"]
        if self.dialect == "responses":
            self.history += reply["output"]
            made = [item for item in reply["output"] if item["type"] == "function_call"]
            return [(c["call_id"], c["name"], json.loads(c["arguments"]), c) for c in made]
        self.history.append(reply["choices"][0]["message"])
        made = self.history[-1].get("tool_calls", [])
        return [(c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]), c) for c in made]

    def answer(self, call_id, text):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        forms = {
            "anthropic": {"role": "user", "content": [block]},
            "responses": {"type": "function_call_output", "call_id": call_id, "output": text},
            "chat": {"role": "tool", "tool_call_id": call_id, "content": text},
        }
        self.history.append(forms[self.dialect])

    def work(self, text, *turns):
        ((call_id, *_),) = self.ask(*turns)
        self.answer(call_id, text)

    def read(self, *names, size=400):
        for name in names:
            self.work(page(name, size), [think(f"On to {name}."), call("Read", file_path=name)])

    def use(self, part):
        """Have the model call `snip` or `recall`, and return the answer."""
        ((call_id, name, arguments, made),) = self.ask([think(), part])
        if self.way.session:
            result = self.way.session.execute(made)
            self.history.append({"role": "user", "content": [result]} if self.dialect == "anthropic" else result)
        else:
            result = self.way.mcp("tools/call", self.mcp_params(call_id, name, arguments))
            self.answer(call_id, result["content"][0]["text"])
        return str(self.history[-1])

    def mcp_params(self, call_id, name, arguments):
        meta = {"anthropic": {"claudecode/toolUseId": call_id}, "responses": {"callId": call_id}, "chat": {}}
        return {"name": name.rpartition("_")[2], "arguments": arguments, "_meta": meta[self.dialect]}

    def id_of(self, name):
        return self.fake.last.tag_of(f"<<{name}>>")

    def next(self, **changed):
        return {"setup": self.setup | changed, "request": self.request()}

    def kept(self, spare, *, awaited=(), **others):
        """`spare` names a page in view, for a further cut. `others` are further requests that might come next."""
        return {"log": self.log, "now": clock.now + 5, "spare": spare, "awaited": awaited} | {
            "next": {"onward": self.next(), **others}
        }


def snip(name, force=True):
    return lambda request: call("snip", message_ids=[request.tag_of(f"<<{name}>>")], force=force)


def steered(agent):
    """Model snips, an undo, a pin, a rewind, a pending snip; and a fork that the client then compacts."""
    first = agent("steered", "proxy", "anthropic", "x-claude-code-session-id")
    first.breakpoints, first.head["system"] = True, [{"type": "text", "text": SYSTEM}]
    first.type("Count the pears.")
    first.read("a", "b", "c")
    first.read("d", size=9000)
    first.use(snip("b"))
    first.ask()
    first.session.snip(ids=[first.id_of("c")])
    first.type("And the quinces.")
    first.read("e")
    first.session.undo()
    first.ask()
    first.session.pin(first.id_of("c"))
    shared = list(first.history)

    first.type("Now the plums.")
    first.read("abandoned")
    first.use(snip("e"))
    first.ask()
    first.type("Back to the plums after all.")
    abandoned = first.next()
    first.history[:] = shared
    first.type("No, the medlars.")
    first.read("f")
    first.use(snip("a", force=False))
    first.ask()
    first.type("Go on.")
    yield "steered", first.kept("d", abandoned=abandoned, forked=first.next(name="a-new-fork"))

    fork = agent("fork", "proxy", "anthropic", "x-claude-code-session-id")
    fork.breakpoints, fork.head, fork.history = True, first.head, shared
    fork.type("In this fork, the figs.")
    fork.read("fig")
    fork.ask()
    fork.type("Go on.")
    yield "fork", fork.kept("fig")


def compacted(agent):
    one = agent("compacted", "proxy", "anthropic", "x-claude-code-session-id")
    one.breakpoints = True
    one.type("Count the pears.")
    one.read("a", "b")
    one.use(snip("a"))
    one.ask()
    one.history.clear()
    one.type(SUMMARY)
    one.read("c", "d")
    assert "<<b>>" in one.use(call("recall", query="<<b>>"))
    one.use(snip("c"))
    one.ask()
    one.type("Go on.")
    yield "compacted", one.kept("d")


def automatic(agent):
    """A cut while the cache has lapsed. The log ends with a call that the client has yet to bring to /mcp."""
    one = agent("automatic", "proxy", "responses", "thread-id")
    one.type("Count the pears.")
    one.work(page("order", 5000), [think(), call("order_saplings", kind="pear")])
    for name in "ab":
        one.work(page(name, 3000), [think(), say(f"Row {name} looks well."), call("Read", file_path=name)])
    one.read("c", "d", "e")
    one.ask()
    clock.now += 3 * 3600
    one.type("I am back.")
    one.read("f")
    ((call_id, name, arguments, _),) = one.ask([think(), call("recall", query="<<a>>")])
    one.answer(call_id, one.session.recall(**arguments))
    params = one.mcp_params(call_id, name, arguments)
    yield "automatic", one.kept("f", awaited=[params, params | {"_meta": {}}])


def nudged(agent):
    """A nudge needs twenty requests since the last cut, and most of the window."""
    one = agent("nudged", "library", "chat", window=4000)
    one.type("Count the pears.")
    one.read("a")
    one.use(snip("a"))
    for number in range(19):
        one.work(page(f"row{number}", 320), call("Read", file_path=f"row{number}"))
    one.ask()
    one.type("How many so far?")
    one.ask()
    assert "The largest old steps" in one.fake.last.text
    one.type("Go on.")
    yield "nudged", one.kept("row18")


def summarised(agent):
    def summarise(text):
        return f"They spoke of {text.count('<<')} pages of pears."

    one = agent("summarised", "library", "anthropic", summarise=summarise, window=4000)
    for number in range(4):
        one.type(f"Question {number}.")
        one.ask([think(), page(f"answer{number}", 2000)])
    for number in range(4):
        one.type(page(f"paste{number}", 3000))
        one.ask()
    assert {cut.snip_metadata.trigger for cut in one.session.boundaries()} == {"collapse", "autocompact"}
    one.type("Read one more.")
    one.read("a")
    one.ask()
    one.type("Go on.")
    yield "summarised", one.kept("a")


def headless(agent):
    """A full window clears a result. It stops with a snip that is answered, and due with the next request."""
    one = agent("headless", "headless", "anthropic", window=2600)
    one.breakpoints = True
    one.type("Count the pears.")
    one.read("large", size=4400)
    one.read("a", "b", "c", "e")
    one.use(snip("a"))
    one.read("d")
    one.use(snip("c"))
    yield "headless", one.kept("b")


def unnamed(agent):
    """Two people who open with the same words, each with a cut of their own."""
    one = agent("unnamed", "proxy", "chat", auto=False)
    for names in ("ab", "cd"):
        stranger = one.next()
        one.history = [{"role": "system", "content": "Be brief."}]
        one.type("Count the pears.")
        one.read(*names)
        one.use(snip(names[0]))
        one.ask()
        one.type("Go on.")
    (one.log,) = [each["id"] for each in ways.report(one.store, "sessions") if each["id"].endswith(".unnamed")]
    yield "unnamed", one.kept("d", stranger=stranger)


def hidden(agent):
    """Rounds that the proxy answered: before a call, beside one, and before a reply in words."""
    for name, dialect in [("hidden-anthropic", "anthropic"), ("hidden-responses", "responses"), ("counted", "chat")]:

        def numbered(part, number=0, counts=name == "counted"):
            def made(request):
                return part(request) if callable(part) else part

            return lambda request: made(request).with_id(f"call_{number}") if counts else made(request)

        one = agent(name, "own-tools", dialect, "x-ctxsnip-conversation", auto=False)
        one.type("Count the pears.")
        for each in "ab":
            one.work(page(each), [think(), numbered(call("Read", file_path=each))])
        one.work(page("c"), [think(), "Tidying. ", numbered(snip("a"))], [numbered(call("Read", file_path="c"))])
        one.work(page("d"), [think(), numbered(snip("b")), numbered(call("Read", file_path="d"), 1)])
        one.ask([think(), numbered(call("recall", query="<<c>>"))], [think(), "Twelve pears."])
        one.type("Go on.")
        yield name, one.kept("d")


def framework(agent):
    one = agent("langchain", "langchain", "anthropic")
    reads = [[think(), call("read", file_path=name)] for name in "abc"]
    one.fake.then(*reads[:2], [think(), snip("a")], reads[2], [think(), "Twelve pears."])

    def typed(text):
        return {"type": "human", "data": {"content": text}}

    history = one.way.send({"messages": [typed("Count the pears.")]})
    for message in history:
        message["data"].pop("id")  # random
    one.head, one.history = {}, [*history, typed("Go on.")]
    yield "langchain", one.kept("c")


def converse(store):
    clock.now, kept = START, {}
    for story in (steered, compacted, automatic, nudged, summarised, headless, unnamed, hidden, framework):
        with contextlib.ExitStack() as stack:
            kept |= story(lambda *given, stack=stack, **options: Agent(stack, store, *given, **options))
    return kept


def question(case, scratch):
    """Add what the release answers. Whatever may write gets a copy of the store."""

    def fresh():
        return str(shutil.copytree(FOLDER / "logs", tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True))

    def pages_after(steer):
        return ways.pages_sent_next(case, fresh(), steer)

    clock.now, log, onward, store = case["now"], case["log"], case["next"]["onward"], fresh()
    session = Session.resume(log, store=store)
    history, records, boundaries = session.history(), ways.records_of(session), ways.boundaries_of(session)
    removed = [
        (record["id"], name)
        for record, message in zip(records, history, strict=True)
        for name in ways.pages_in([message])
        if record["removed_by"] or record["cleared"]
    ]
    asked = [{"id": removed[0][0]}, {"id": removed[-1][0]}, {"query": f"<<{removed[0][1]}>>"}]
    needle = f"<<{case.pop('spare')}>>"
    spare = next(record["id"] for record, message in zip(records, history, strict=True) if needle in str(message))
    for each in case["next"].values():
        each["sent"] = ways.sent_for(each["setup"], fresh(), each["request"])
    return case | {
        "history": history,
        "model_view": session.model_view(),
        "records": records,
        "boundaries": boundaries,
        "recalls": [{"asked": each, "answer": session.recall(**each)} for each in asked],
        "awaited": [
            {"asked": each, "answer": ways.answered_over_mcp(onward["setup"], fresh(), each)}
            for each in case["awaited"]
        ],
        "pages": pages_after(lambda _: None),
        "further_cut": {"id": spare, "pages": pages_after(lambda opened: opened.snip(ids=[spare]))},
        "pages_after_undo": {
            cut["uuid"]: pages_after(lambda opened, cut=cut: opened.undo(cut["uuid"])) for cut in boundaries
        },
        "show": ways.report(store, "show", log),
        "status": ways.report(store, "status", log),
        "stats": ways.report(store, "stats", log),
        "sessions": next(each for each in ways.report(store, "sessions") if each["id"] == log),
    }


def dump():
    with Postgres() as server:
        converse(server.url)
        joined = "string_agg(line, '' ORDER BY start) FROM ctxsnip_logs JOIN ctxsnip_lines ON log = id"
        files = {path.stem: path.read_bytes() for path in FOLDER.glob("logs/*.jsonl")}
        assert dict(server.run(f"SELECT key, {joined} GROUP BY key")) == files
        # The database has a clock of its own. Keep the order of its times.
        for table, column in [("ctxsnip_logs", "modified"), ("ctxsnip_labels", "labelled")]:
            rank = f"(SELECT count(*) FROM {table} other WHERE other.{column} < {table}.{column})"
            server.run(f"UPDATE {table} SET {column} = to_timestamp({clock.now} + {rank})")
        flags = ["--inserts", "--no-owner", "--no-privileges", "--dbname", server.url]
        text = subprocess.check_output([find_programs() / "pg_dump", *flags], text=True)
    # Less comments and psql's own commands, which no driver takes.
    return "".join(line for line in text.splitlines(keepends=True) if not line.startswith(("--", "\\", "\n")))


def generate():
    if subprocess.run(["git", "diff", "--quiet", RELEASE, "--", "src"]).returncode:
        raise SystemExit(f"src/ is not that of {RELEASE}. Only the release itself may write its logs.")
    shutil.rmtree(FOLDER, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, mock.patch("time.time", clock):
        os.environ["CTXSNIP_HOME"] = scratch
        kept = converse(str(FOLDER / "logs"))
        (FOLDER / "logs" / ".lock").unlink()
        (FOLDER / "postgres.sql.xz").write_bytes(lzma.compress(dump().encode()))
        for path in FOLDER.glob("logs/*.jsonl"):
            os.utime(path, (START, START))
        answers = {name: question(case, scratch) for name, case in kept.items()}
    (FOLDER / "answers.json.xz").write_bytes(lzma.compress(json.dumps(answers).encode()))


if __name__ == "__main__":
    generate()
