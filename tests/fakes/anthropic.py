"""A fake Anthropic Messages API.

A thinking signature spells out what it is bound to, so it is valid on any instance of the fake.
"""

import copy
import json
from dataclasses import dataclass

from tests.fakes import anthropic_rules as rules
from tests.fakes.anthropic_rules import THINKING, blocks
from tests.fakes.cache import End
from tests.fakes.errors import THINKING_MODIFIED, THINKING_UNBOUND
from tests.fakes.provider import Provider, Rejected, checks_binding, declared, digest, pieces, sse
from tests.fakes.reading import is_billing_header, plain
from tests.fakes.script import Call, Raw, Say, Stop, Think, first

_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_VOID_THE_CACHE = ("tool_choice", "thinking", "output_config", "speed")


@dataclass
class _State(rules.Order):
    end: End | None = None
    head_end: End | None = None
    markable: End | None = None  # the last block that a top-level cache_control could mark
    marks: tuple = ()
    binding: str = ""
    head_binding: str = ""
    binds: bool = True
    thought: str = ""  # the latest thinking block
    run_left: int = 0  # thinking blocks that must still follow it
    dropped: tuple = ()


class Anthropic(Provider):
    """With binds=False, no model checks what thinking is bound to.

    foreign_signatures=True accepts thinking that this fake did not write. threads=False refuses `thread`.
    """

    path = "/v1/messages"
    overflow = "anthropic"

    def __init__(self, script=(), *, binds=True, foreign_signatures=False, threads=True, min_cached=512, **options):
        super().__init__(script, min_cached=min_cached, **options)
        self._binds, self._foreign, self._has_threads = binds, foreign_signatures, threads
        self.threads = {}  # clear it to let them lapse

    def count_tokens(self, body, headers=None):
        return self.respond(body, headers, self.path + "/count_tokens")["input_tokens"]

    def error(self, error):
        details = {"details": {"error_code": error.code}} if str(error.code).startswith("thread") else {}
        inner = {"type": _ERRORS.get(error.status, "api_error"), "message": error.message, **details}
        return {"type": "error", "error": inner, "request_id": "req_fake"}

    def _count(self, request, state):
        return {"input_tokens": state.end.tokens} if "count_tokens" in request.path else None

    def _whole(self, request):
        """The body, with whatever its thread holds."""
        body, thread = request.body, request.body.get("thread")
        if thread and (not self._has_threads or "count_tokens" in request.path):
            raise Rejected("thread is not supported for this request", code="thread_unsupported_request")
        if not thread or thread["type"] == "create":
            return body
        if "system" in body or "tools" in body:
            raise Rejected("A continued thread takes no system or tools.")
        if (held := self.threads.get(thread["previous_message_id"])) is None:
            raise Rejected("The thread was not found.", 404, "thread_not_found")
        return {**held, **body, "messages": held["messages"] + body["messages"]}

    def _check(self, request):
        body = self._whole(request)
        thinking = body.get("thinking") or {}
        on_mismatch = (thinking.get("block_binding") or {}).get("prefix_mismatch_behavior")
        if on_mismatch and (
            "thinking-binding-controls" not in request.headers.get("anthropic-beta", "")
            or thinking["type"] in ("disabled", "between_tools")
        ):
            raise Rejected("thinking.block_binding: Extra inputs are not permitted")
        head = {key: body.get(key) for key in ("model", "tools", "system", *_VOID_THE_CACHE)}
        state = self._walk(request, {**head, "drops": on_mismatch == "drop_block"}, body["messages"])
        rules.finish(state, body)
        if automatic := body.get("cache_control"):
            ttl = automatic.get("ttl", "5m")
            if not state.marks or state.marks[-1][0] is not state.markable:
                state.marks += ((state.markable, ttl),)
            elif state.marks[-1][1] != ttl:
                raise Rejected("Top-level cache_control conflicts with the ttl of the last block's cache_control.")
        rules.check_marks(state.marks)
        return state

    def _start(self, head):
        tools = head["tools"] or []
        names = [tool.get("name", tool.get("mcp_server_name")) for tool in tools]
        if len(set(names)) < len(names):
            raise Rejected("tools: Tool names must be unique.")
        can_wait = any(tool.get("type") == "wait_20261101" for tool in tools)
        binds = self._binds and checks_binding(head["model"])
        state = _State(end=End(hash(head["model"])), tools=frozenset(names), can_wait=can_wait, binds=binds)
        for tool in tools:
            if not tool.get("defer_loading"):
                self._append(state, "tools", tool, self._tokens(json.dumps(plain(tool))))
        for block in blocks(head["system"] or []):
            if not block["text"].strip():
                raise Rejected("system: text content blocks must contain non-whitespace text")
            if not is_billing_header(block):
                self._append(state, "prompt", block, self._tokens(block))
        state.end = state.head_end = state.end.then(digest([head[key] for key in _VOID_THE_CACHE]), 0, step=0)
        state.head_binding = state.binding
        return state

    def _step(self, state, message, index):
        rules.enter(state, message)
        for position, block in enumerate(blocks(message["content"])):
            where, kind = f"messages.{state.turn}.content.{position}", block["type"]
            same_run = kind == state.kind and kind in ("tool_use", "tool_result")
            rules.add(state, block, where)
            if kind in THINKING:
                self._thinking(state, block, where, f"messages.{index}.content.{position}")
                continue
            if state.run_left:
                raise _modified(where)
            if kind == "tool_use":
                self._new_call(block["id"], index)
            if kind == "compaction":
                _compaction(state, block, where, is_first=index == position == 0)
            tokens = 0 if message.get("clear_at") else self._tokens(block)
            self._append(state, message["role"], block, tokens, step=int(not same_run))

    def _append(self, state, role, block, tokens, step=1):
        inner = [each for each in blocks(block.get("content") or []) if isinstance(each, dict)]
        names = [each.get("tool_name") for each in inner] + [(block.get("tool") or {}).get("name")]
        loaded = [tool for tool in self._head["tools"] or [] if tool.get("name") in names] if any(names) else []
        identity = _identity(role, block, loaded)
        state.binding = digest(state.binding, identity)
        # The order of a call's arguments matters to the cache, though not to signatures.
        state.end = state.markable = state.end.then((identity, json.dumps(block.get("input"))), tokens, step)
        for each in (*inner, block):
            if mark := each.get("cache_control"):
                state.marks += ((state.end, mark.get("ttl", "5m")),)

    def _thinking(self, state, block, where, path):
        signature = block["signature"] if block["type"] == "thinking" else block["data"]
        if signature.startswith("fake."):
            _, binding, previous, text, before, after, _ = signature.split(".")
            in_place = state.run_left == (int(after) + 1 if int(before) else 0)
            if text != digest(block.get("thinking", "")) or not in_place:
                raise _modified(where)
            state.run_left = int(after)
            if state.binds and (binding != state.binding or state.thought not in ("", previous)):
                if not self._head["drops"]:
                    raise Rejected(f"{where}: {THINKING_UNBOUND}")
                state.dropped += ({"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"},)
                return
        elif not self._foreign:
            raise Rejected(f"{where}: Invalid `signature` in `thinking` block")
        state.thought = digest(signature)
        state.end = state.end.then(state.thought, self._tokens(block))

    def _use_cache(self, request, state):
        return self._cache.at_marks(state.end, state.marks)

    def _reply(self, request, state):
        whole = self._whole(request)
        content = [self._block(part, whole) for part in request.parts if isinstance(part, Think | Say | Call | Raw)]
        manual = (whole.get("thinking") or {}).get("type") == "enabled"
        if manual and not state.has_results and not any(block["type"] in THINKING for block in content):
            content.insert(0, self._block(Think("Let me think."), whole))  # in this mode a real model always does
        _sign(content, state, self._id(""))
        usage, stopped = request.usage, first(Stop, request.parts)
        usage.output = self._tokens(content)
        calls = any(block["type"] == "tool_use" for block in content)
        reply = {
            "id": self._id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": request.body.get("model"),
            "content": content,
            "stop_reason": stopped.reason if stopped else "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.prompt - usage.read - usage.written,
                "cache_creation_input_tokens": usage.written,
                "cache_read_input_tokens": usage.read,
                "cache_creation": {
                    f"ephemeral_{ttl}_input_tokens": sum(tokens for each, tokens in usage.writes if each == ttl)
                    for ttl in ("5m", "1h")
                },
                "output_tokens": usage.output,
            },
        }
        if state.dropped:
            reply["input_transformations"] = list(state.dropped)
        if request.body.get("thread"):
            messages = [*whole["messages"], {"role": "assistant", "content": content}]
            self.threads[reply["id"]] = copy.deepcopy({**whole, "messages": messages})
        return reply

    def _block(self, part, body):
        match part:
            case Think(text):
                return {"type": "thinking", "thinking": text, "signature": ""}
            case Say(text):
                return {"type": "text", "text": text}
            case Call(name, arguments, call_id):
                name = declared({"tools": body.get("tools")}, name)[1]["name"]
                return {"type": "tool_use", "id": call_id or self._id("toolu_"), "name": name, "input": arguments}
        return dict(part.value)

    def events(self, reply, body):
        def event(kind, **fields):
            return sse({"type": kind, **fields}, kind)

        usage = reply["usage"]
        opening = {**reply, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
        yield event("message_start", message=opening)
        yield event("ping")
        for index, block in enumerate(reply["content"]):
            start, deltas = _streamed(block)
            yield event("content_block_start", index=index, content_block=start)
            for delta in deltas:
                yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
        ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        yield event("message_delta", delta=ending, usage={"output_tokens": usage["output_tokens"]})
        yield event("message_stop")


def _identity(role, block, loaded=()):
    return digest(
        role,
        plain({key: value for key, value in block.items() if key != "input"}),
        block.get("input"),
        plain(list(loaded)),
    )


def _modified(where):
    return Rejected(f"{where}: {THINKING_MODIFIED}")


def _compaction(state, block, where, is_first):
    if block.get("signature") and not is_first:
        raise Rejected(f"{where}: a signed `compaction` block must be the first block, and the only one")
    if block.get("content") is not None:
        state.end, state.binding, state.thought = state.head_end, state.head_binding, ""
        state.marks = tuple(mark for mark in state.marks if mark[0].tokens <= state.head_end.tokens)


def _sign(content, state, serial):
    binding, previous, before = state.binding, state.thought, 0
    for index, block in enumerate(content):
        if block["type"] == "compaction" and block.get("content") is not None:
            binding, previous = state.head_binding, ""
        if block["type"] not in THINKING:
            binding, before = digest(binding, _identity("assistant", block)), 0
            continue
        later = content[index + 1 :]
        after = next((count for count, each in enumerate(later) if each["type"] not in THINKING), len(later))
        signature = f"fake.{binding}.{previous}.{digest(block.get('thinking', ''))}.{before}.{after}.{serial}"
        block["signature" if block["type"] == "thinking" else "data"] = signature
        previous, before = digest(signature), before + 1


def _streamed(block):
    match block["type"]:
        case "text":
            return {**block, "text": ""}, [{"type": "text_delta", "text": each} for each in pieces(block["text"])]
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": each} for each in pieces(block["thinking"])]
            signature = {"type": "signature_delta", "signature": block["signature"]}
            return {**block, "thinking": "", "signature": ""}, [*deltas, signature]
        case "tool_use" | "server_tool_use":
            parts = ["", *pieces(json.dumps(block["input"]))] if block["input"] else [""]
            return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": each} for each in parts]
    return block, []
