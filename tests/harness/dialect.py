"""How a client writes and reads each format. None of this comes from ctxsnip."""

import copy
import json
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests import fakes
from tests.harness.content import system, text, user

READ = {"name": "Read", "description": "Read a file.", "input_schema": {"type": "object"}}
_KEY = "sk-secret-dummy"


class Prices(NamedTuple):
    """List prices, in dollars a million tokens."""

    input: float
    read: float
    output: float


@dataclass(frozen=True, eq=False)
class Dialect:
    """A format, and the model that is spoken to in it."""

    id: str
    model: str
    prices: Prices
    # Whether nothing is cached unless the client sets breakpoints.
    needs_breakpoints: bool = False
    fake_options: dict = field(default_factory=dict)

    key = "messages"
    query = ""

    def __repr__(self):
        return self.id

    def fake(self, script=(), **options):
        return self.provider(script, **self.fake_options | options)

    def from_model(self, message):
        return message.get("role") == "assistant"

    def text(self, words):
        return text(words)

    def with_breakpoint(self, message, lifetime):
        message = copy.deepcopy(message)
        key = "output" if "output" in message else "content"
        if isinstance(message[key], str):
            message[key] = [self.text(message[key])]
        message[key][-1] |= self.breakpoint(lifetime)
        return message

    def breakpoint(self, lifetime):
        return {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if lifetime == "1h" else {})}


class Messages(Dialect):
    """As Claude Code speaks it."""

    name, provider, query = "anthropic", fakes.Anthropic, "?beta=true"
    compaction_prompt = "CRITICAL: Respond with TEXT ONLY. Summarise."
    summary = "This session is being continued from a previous conversation. We read some files."

    def head(self):
        return {"model": self.model, "max_tokens": 1000, "thinking": {"type": "adaptive"}, "tools": [READ]}

    def instruct(self, head, history, words, lifetime=None):
        head["system"] = [text(words) | (self.breakpoint(lifetime) if lifetime else {})]

    def declared(self, listed):
        return [
            {"name": f"mcp__ctxsnip__{t['name']}", "description": t["description"], "input_schema": t["inputSchema"]}
            for t in listed
        ]

    def headers(self, name):
        return {"x-api-key": _KEY} | ({"x-claude-code-session-id": name} if name else {})

    def mcp_meta(self, made):
        return {"claudecode/toolUseId": made["id"]}

    def said(self, reply):
        return [{"role": "assistant", "content": reply["content"]}]

    def calls(self, messages):
        replies = filter(self.from_model, messages)
        return [block for message in replies for block in message["content"] if block["type"] == "tool_use"]

    def tool(self, made):
        return made["name"]

    def arguments(self, made):
        return made["input"]

    def with_arguments(self, made, arguments):
        return made | {"input": arguments}

    def result(self, made, content, failed=False):
        flag = {"is_error": True} if failed else {}
        return {"type": "tool_result", "tool_use_id": made["id"], "content": content, **flag}

    def content(self, result):
        return result["content"]

    def answers(self, blocks):
        return [user(list(blocks))]

    def has_thinking(self, message):
        return any(block["type"] == "thinking" for block in message["content"])

    def image(self, data):
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}

    def pdf(self, data):
        return {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}


class _OpenAI(Dialect):
    compaction_prompt = "You are performing a CONTEXT CHECKPOINT COMPACTION. Summarise."

    def instruct(self, head, history, words, lifetime=None):
        history[:1] = [self.with_breakpoint(system(words), lifetime) if lifetime else system(words)]

    def answers(self, blocks):
        """Each result is a message, and any text follows them in one more."""
        beside = [self.text(block["text"]) for block in blocks if block.get("type") == "text"]
        results = [block for block in blocks if block.get("type") != "text"]
        return [*results, user(beside)] if beside else results

    def _functions(self, listed):
        return [{"name": t["name"], "description": t["description"], "parameters": t["inputSchema"]} for t in listed]

    def _flagged(self, content, failed):
        """These formats have no flag for a failure, so clients say it in words."""
        return f"Error: {content}" if failed else content


class Responses(_OpenAI):
    """As Codex speaks it."""

    name, provider, key = "responses", fakes.Responses, "input"
    summary = "Another language model started to solve this problem. We read some files."

    def head(self):
        return {
            "model": self.model,
            "tools": [{"type": "function", "name": "Read"}, {"type": "custom", "name": "exec"}],
        }

    def declared(self, listed):
        functions = [{"type": "function", **tool} for tool in self._functions(listed)]
        return [{"type": "namespace", "name": "mcp__ctxsnip", "tools": functions}]

    def headers(self, name):
        return {"authorization": f"Bearer {_KEY}"} | ({"thread-id": name, "session-id": name} if name else {})

    def mcp_meta(self, made):
        return {"callId": made["call_id"]}

    def from_model(self, message):
        return super().from_model(message) or message.get("type", "").endswith(("reasoning", "_call"))

    def said(self, reply):
        return reply["output"]

    def calls(self, messages):
        return [item for item in messages if item.get("type") in ("function_call", "custom_tool_call")]

    def tool(self, made):
        return made["name"]

    def arguments(self, made):
        return json.loads(made["arguments"])

    def with_arguments(self, made, arguments):
        return made | {"arguments": json.dumps(arguments)}

    def result(self, made, content, failed=False):
        return {"type": made["type"] + "_output", "call_id": made["call_id"], "output": self._flagged(content, failed)}

    def content(self, result):
        return result["output"]

    def text(self, words):
        return {"type": "input_text", "text": words}

    def breakpoint(self, lifetime):
        return {"prompt_cache_breakpoint": {"mode": "explicit"}}

    def image(self, data):
        return {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}

    def pdf(self, data):
        return {"type": "input_file", "file_data": f"data:application/pdf;base64,{data}"}


class Chat(_OpenAI):
    """As OpenCode speaks it."""

    name, provider = "chat", fakes.Chat
    summary = "What did we do so far?"

    def head(self):
        return {"model": self.model, "tools": [{"type": "function", "function": {"name": "Read"}}]}

    def declared(self, listed):
        named = [tool | {"name": f"ctxsnip_{tool['name']}"} for tool in self._functions(listed)]
        return [{"type": "function", "function": tool} for tool in named]

    def headers(self, name):
        return {"authorization": f"Bearer {_KEY}"} | ({"x-opencode-session-id": name} if name else {})

    def mcp_meta(self, made):
        return {}  # OpenCode sends no call id

    def said(self, reply):
        return [reply["choices"][0]["message"]]

    def calls(self, messages):
        return [made for message in messages for made in message.get("tool_calls", ())]

    def tool(self, made):
        return made["function"]["name"]

    def arguments(self, made):
        return json.loads(made["function"]["arguments"])

    def with_arguments(self, made, arguments):
        return made | {"function": made["function"] | {"arguments": json.dumps(arguments)}}

    def result(self, made, content, failed=False):
        return {"role": "tool", "tool_call_id": made["id"], "content": self._flagged(content, failed)}

    def content(self, result):
        return result["content"]

    def has_thinking(self, message):
        return "reasoning_details" in message

    def image(self, data):
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}

    def pdf(self, data):
        return {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{data}"}}


ANTHROPIC = Messages("anthropic", "claude-opus-5-6", Prices(4, 0.2, 20), needs_breakpoints=True)
RESPONSES = Responses("responses", "gpt-5.5", Prices(5, 0.5, 30))
CHAT = Chat("chat", "gpt-5.4", Prices(2.5, 0.25, 15))
DIALECTS = (ANTHROPIC, RESPONSES, CHAT)

# Claude behind OpenRouter or the like: Chat Completions with signed thinking and breakpoints.
GATEWAY = Chat("gateway", "anthropic/claude-opus-5.6", ANTHROPIC.prices, True, {"claude": True})
# From GPT-5.6 on, the cache is written at the end of the prompt and at the client's breakpoints only.
RESPONSES_WITH_BREAKPOINTS = replace(RESPONSES, id="gpt-6.3", model="gpt-6.3-astra", prices=Prices(8, 0.4, 40))


def dialect_of(fake):
    return next(dialect for dialect in DIALECTS if isinstance(fake, dialect.provider))
