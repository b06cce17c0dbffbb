"""Made-up agent conversations of any size, in each dialect, and the streamed replies that go with them."""

import json
import random

DIALECTS = {"anthropic": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions"}
MODELS = {"anthropic": "claude-opus-5-6", "responses": "gpt-5.5", "chat": "gpt-5.5"}
BYTES_A_TOKEN = 4
_MARK = {"type": "ephemeral"}
_SYLLABLES = [a + b for a in "bcdfghklmnprstvw" for b in ("a", "e", "i", "o", "u", "an", "er")]


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def source_text(seed: object, size: int) -> str:
    """Something like code: a file's own names, some shared ones, quotes and line ends."""
    chance = random.Random(str(seed))
    own = ["_".join("".join(chance.choices(_SYLLABLES, k=2)) for _ in range(2)) for _ in range(12)]
    names = [*own, "self", "value", "result", "config", "items", "error"]
    lines, length = [], 0
    while length < size:
        a, b, c, d = chance.choices(names, k=4)
        lines.append(f'{len(lines) + 1:>5}\t    {a} = {b}.{c}("{d}", {chance.randrange(99)})')
        length += len(lines[-1]) + 4
    return "\n".join(lines)


def reply_items(dialect: str, key: str) -> list[dict]:
    """What the model says at the step with this key. The upstream and the client both work it out."""
    call_id, arguments = f"call_{key:0>24}", {"file_path": f"src/module_{key}.py"}
    if dialect == "anthropic":
        return [
            {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "Read", "input": arguments}]}
        ]
    function = {"name": "Read", "arguments": json.dumps(arguments)}
    if dialect == "responses":
        return [{"type": "function_call", "call_id": call_id, **function}]
    return [
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": call_id, "type": "function", "function": function}],
        }
    ]


def reply_events(dialect: str, key: str, prompt: int) -> list[bytes]:
    """A stream whose usage shows a warm cache."""
    (item,), cached = reply_items(dialect, key), max(0, prompt - 1000)
    if dialect == "anthropic":
        (block,) = item["content"]
        usage = {"input_tokens": 0, "cache_read_input_tokens": cached, "cache_creation_input_tokens": prompt - cached}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events = [
            {
                "type": "message_start",
                "message": {"id": f"msg_{key}", "role": "assistant", "content": [], "usage": usage},
            },
            {"type": "content_block_start", "index": 0, "content_block": block | {"input": {}}},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 40}},
            {"type": "message_stop"},
        ]
    elif dialect == "responses":
        usage = {"input_tokens": prompt, "input_tokens_details": {"cached_tokens": cached}, "output_tokens": 40}
        events = [
            {"type": "response.created", "response": {"id": f"resp_{key}", "output": []}},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{key}", "output": [item], "usage": usage}},
        ]
    else:
        usage = {"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": cached}, "completion_tokens": 40}
        delta = item | {"tool_calls": [item["tool_calls"][0] | {"index": 0}]}
        chunks = [
            {"choices": [{"index": 0, "delta": delta}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]},
            {"choices": [], "usage": usage},
        ]
        return [b"data: %s\n\n" % compact(chunk) for chunk in chunks] + [b"data: [DONE]\n\n"]
    return [b"event: %s\ndata: %s\n\n" % (event["type"].encode(), compact(event)) for event in events]


class Conversation:
    """A client's history, kept as bytes so that the benchmark itself stays cheap."""

    def __init__(self, dialect: str, name: str, tokens: int, tools: list[dict], result_bytes: int = 3000) -> None:
        self.dialect, self.name, self._result_bytes, self._steps = dialect, name, result_bytes, 0
        self._messages = [compact({"role": "user", "content": f"Find the bug in {name}."})]
        self._last: dict = {}
        self._opening, self._closing = self._frame(tools)
        self._size = len(self._opening) + len(self._closing)
        while self._size < tokens * BYTES_A_TOKEN or not self._steps:
            self.grow()

    def _frame(self, ours: list[dict]) -> tuple[bytes, bytes]:
        """A system prompt and tools of the size that coding agents send."""
        system = source_text("system", 12_000)
        theirs = [
            {"name": name, "description": source_text(name, 1500), "input_schema": {"type": "object"}}
            for name in ["Read", *(f"Tool{number}" for number in range(15))]
        ]
        tools = [*theirs, *ours]
        functions = [
            {"name": t["name"], "description": t["description"], "parameters": t["input_schema"]} for t in tools
        ]
        if self.dialect == "anthropic":
            rest = {
                "system": [{"type": "text", "text": system, "cache_control": _MARK}],
                "tools": tools,
                "max_tokens": 8000,
            }
        elif self.dialect == "responses":
            rest = {
                "instructions": system,
                "tools": [{"type": "function", **each} for each in functions],
                "store": False,
            }
        else:
            self._messages.insert(0, compact({"role": "system", "content": system}))
            rest = {"tools": [{"type": "function", "function": each} for each in functions]}
        field = b"input" if self.dialect == "responses" else b"messages"
        return b'{"model":"%s","%s":[' % (MODELS[self.dialect].encode(), field), b"]," + compact(
            rest | {"stream": True}
        )[1:]

    @property
    def key(self) -> str:
        """Names the reply to the next request."""
        return f"{self.name}_{self._steps}"

    def grow(self) -> None:
        """Add the reply to the last request, and its result."""
        call_id, text = f"call_{self.key:0>24}", source_text(self.key, self._result_bytes)
        self._last = {
            "anthropic": {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}],
            },
            "responses": {"type": "function_call_output", "call_id": call_id, "output": text},
            "chat": {"role": "tool", "tool_call_id": call_id, "content": text},
        }[self.dialect]
        added = [compact(each) for each in (*reply_items(self.dialect, self.key), self._last)]
        self._messages += added
        self._size += sum(map(len, added))
        self._steps += 1

    def body(self) -> bytes:
        last = self._last
        if self.dialect == "anthropic":  # the marker moves along, as Claude Code's does
            last = last | {"content": [last["content"][0] | {"cache_control": _MARK}]}
        return self._opening + b",".join([*self._messages[:-1], compact(last)]) + self._closing

    def headers(self) -> dict[str, str]:
        named = {"anthropic": "x-claude-code-session-id", "responses": "thread-id", "chat": "x-opencode-session-id"}
        return {
            named[self.dialect]: self.name,
            "x-step": self.key,
            "authorization": "Bearer dummy",
            "anthropic-version": "1",
        }
