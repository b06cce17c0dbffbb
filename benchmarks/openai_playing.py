"""Play one recorded Codex or Chat Completions conversation to a port, and score what the provider gets."""

import http.client
import json
import re
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field

from benchmarks import openai_client as client
from ctxsnip.transcripts.model import SavedMessage, SavedResponse, Transcript
from tests.fakes import Chat, Clock, Request, Responses, extends, raw, text_of
from tests.fakes.openai import cache_of
from tests.fakes.reading import strings

CHARS_PER_TOKEN = 3.5
# Saved bodies hold no times.
SECONDS_A_STEP = 15
# A miss costs one more request, whose reply is a call to recall and whose result is new input.
RECALL_CALL_TOKENS, RECALL_RESULT_TOKENS = 100, 2000

_WORD = re.compile(r"[A-Za-z_]\w{5,}")
_NOT_PROSE = re.compile(r"_|[a-z][A-Z0-9]")
_QUOTED_IN_A_PATCH = re.compile(r"^[- ]\s*(\S.{22,}\S)", re.MULTILINE)
# A subagent's report, and what mini-swe-agent answers a reply with, travel as user messages. Nobody typed them.
_REPORT = ("<subagent_notification>", "<returncode>", "Please always provide EXACTLY ONE action")
_MARK = {"cache_control": {"type": "ephemeral"}}


@dataclass
class Score:
    counts: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    largest_prompt: int = 0
    delays: list[float] = field(default_factory=list)


@dataclass
class Stage:
    """A client's connection, and the providers at the far end."""

    connection: http.client.HTTPConnection
    fakes: dict[str, Responses | Chat]
    clock: Clock
    # The proxy's own tools, as its MCP endpoint lists them.
    tools: list[dict]

    def post(self, path: str, body: bytes, headers: dict[str, str]) -> None:
        self.connection.request("POST", path, body, {"content-type": "application/json", **headers})
        self.connection.getresponse().read()


def play(transcript: Transcript, stage: Stage, model: str = "", window: int = 0) -> Score:
    return _Playing(transcript, stage, model or transcript.model).run(window)


class _Playing:
    def __init__(self, transcript: Transcript, stage: Stage, model: str) -> None:
        self.transcript, self.stage, self.model = transcript, stage, model
        self.fake = stage.fakes[transcript.dialect]
        self.is_codex = transcript.dialect == "responses"
        self.id = str(uuid.uuid4())
        self.headers = {
            "authorization": "Bearer dummy",
            "thread-id" if self.is_codex else "x-ctxsnip-conversation": self.id,
        }
        self.score = Score()
        self.read_price = 0.5 if "gpt-4o" in model else 0.1
        self.last_time: float | None = None

    def run(self, window: int) -> Score:
        self.stage.clock.advance(2 * 86400)  # so that no cache entry outlives its conversation
        head, limit = self._head(), client.compacts_at(self.model, self.is_codex, window)
        steps = list(client.uncompacted(self.transcript).requests())
        history: list[bytes] = []
        # All that was ever sent and said, and where in it the last compaction came.
        past: list[dict] = []
        known, since, last = "", 0, None
        for sent, reply, response in steps:
            new = added = _values(sent)
            # The client goes by the reported usage, and adds its estimate of what has come since.
            if last and last.usage.prompt + last.usage.output + len(text_of(new)) / CHARS_PER_TOKEN > limit:
                cost = last.usage.prompt * self.read_price + 5 * client.SUMMARY_CHARS / CHARS_PER_TOKEN
                self.score.counts.update(compactions=1, cost=cost, typed_lost=_lost(past[since:], last))
                added = client.compacted(_values(steps[0][0]), past, new, self.is_codex)
                history, since, last = [], len(past), None
            history += [json.dumps(value).encode() for value in added]
            known += "\n" + text_of(new)
            if request := self._ask(head, history, reply, response):
                self._charge(request, _values(reply), response, known)
                self.score.counts["cuts"] += bool(last and not extends(request, last))
                last = request
            history += [json.dumps(value).encode() for value in _values(reply)]
            known += "\n" + text_of(_values(reply))
            past += new + _values(reply)
        self.score.counts["typed_lost"] += _lost(past[since:], last)
        return self.score

    def _head(self) -> bytes:
        """The body up to its first message. A rollout holds no tool definitions, so a filler of their size does."""
        head = {**self.transcript.head, "model": self.model}
        ours = [
            {"name": t["name"], "description": t["description"], "parameters": t["inputSchema"]}
            for t in self.stage.tools
        ]
        if self.is_codex:
            sent, _, response = next(self.transcript.stretches[0].requests())
            recorded = (response.usage or {}).get("input_tokens", 0) * CHARS_PER_TOKEN
            filler = max(8000, int(recorded) - len(text_of({**head, "input": _values(sent)})))
            head |= {"store": False, "prompt_cache_key": self.id}
            if cache_of(self.model) == "breakpoints":  # as Codex asks of these models
                head["reasoning"] = {"context": "all_turns"}
            head["tools"] = [{"type": "function", "name": "exec_command", "description": "Run. " * (filler // 5)}]
            if ours:
                functions = [{"type": "function", **tool} for tool in ours]
                head["tools"].append({"type": "namespace", "name": "mcp__ctxsnip", "tools": functions})
        else:
            theirs = head.get("tools") or [{"type": "function", "function": {"name": "bash"}}]
            named = [{"type": "function", "function": tool | {"name": f"ctxsnip_{tool['name']}"}} for tool in ours]
            head["tools"] = theirs + named
        return json.dumps(head | {self.fake.history_key: []}).encode().removesuffix(b"]}")

    def _ask(
        self, head: bytes, history: list[bytes], reply: list[SavedMessage], response: SavedResponse
    ) -> Request | None:
        paused = response.at - self.last_time if response.at and self.last_time else SECONDS_A_STEP
        self.last_time = response.at
        self.stage.clock.advance(max(0, paused))
        if cache_of(self.model) == "cache_control":
            history = [_marked(history[0]), *history[1:-1], _marked(history[-1])]
        body = head + b",".join(history) + b"]}"
        turn = [raw(value) for value in _values(reply)]
        self.fake.script = lambda _: turn
        self.fake.requests.clear()
        started = time.perf_counter()
        self.stage.post(self.fake.path, body, self.headers)
        self.score.counts.update(requests=1, rejected=len(self.fake.rejections))
        self.score.faults.update(re.sub(r"\w*\d\w*", "…", error.message)[:80] for error in self.fake.rejections)
        self.fake.rejections.clear()
        if not (self.fake.requests and self.fake.last.usage):
            self.score.counts["unanswered"] += 1
            return None
        if len(body) > 300_000:
            self.score.delays.append(self.fake.last.received_at - started)
        return self.fake.last

    def _charge(self, request: Request, reply: list[dict], response: SavedResponse, known: str) -> None:
        usage, view = request.usage, request.text
        usage.output = (response.usage or {}).get("output_tokens", usage.output)
        cost = usage.cost(self.read_price)
        missed = any(need not in view and need in known for need in _needs(reply))
        if missed:
            cost += usage.prompt * self.read_price + RECALL_RESULT_TOKENS + 5 * RECALL_CALL_TOKENS
        self.score.counts.update(cost=cost, tokens=usage.prompt, misses=missed)
        self.score.largest_prompt = max(self.score.largest_prompt, usage.prompt)


def _values(messages: list[SavedMessage]) -> list[dict]:
    return [message.payload for message in messages]


def _lost(messages: list[dict], last: Request | None) -> int:
    """Count the typed texts that the model no longer has."""
    view = last.text if last else ""
    typed = (text for each in messages if each.get("role") == "user" for text in strings(each["content"]))
    return sum(text.strip() not in view for text in typed if not text.startswith(_REPORT))


def _marked(payload: bytes) -> bytes:
    """Claude caches nothing unless the client asks."""
    message = json.loads(payload)
    content = message["content"]
    *before, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return json.dumps(message | {"content": [*before, last | _MARK]}).encode()


def _needs(reply: list[dict]) -> set[str]:
    """The identifiers that the reply's calls use, and the lines that its patches quote."""
    calls = [call["function"] for message in reply for call in message.get("tool_calls") or ()]
    texts = []
    for call in calls or [item for item in reply if item.get("type") in ("function_call", "custom_tool_call")]:
        try:
            texts += strings(json.loads(call["arguments"]))
        except (KeyError, ValueError):
            texts.append(call.get("input") or "")
    names = {word for text in texts for word in _WORD.findall(text) if _NOT_PROSE.search(word)}
    return names | {line for text in texts if "*** Begin Patch" in text for line in _QUOTED_IN_A_PATCH.findall(text)}
