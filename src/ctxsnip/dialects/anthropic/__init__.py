"""Anthropic Messages."""

from collections.abc import Mapping, Sequence

from ctxsnip.core.codec import Json, dumps
from ctxsnip.core.facts import BYTES_PER_TOKEN, CHANGED_LINES, Call, Head, Lifetime, Part
from ctxsnip.core.ids import digest
from ctxsnip.core.tools import own_tool
from ctxsnip.dialects import authors, breakpoints
from ctxsnip.dialects.anthropic import change_notes, content, replies
from ctxsnip.dialects.base import Dialect, weighed
from ctxsnip.dialects.breakpoints import blocks
from ctxsnip.dialects.shares import Shares

# Claude Code's first system block changes from run to run, and the provider takes it off the prompt.
_BILLING = "x-anthropic-billing-header:"
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 413: "request_too_large"}


def asks_long_window(betas: str) -> bool:
    return "context-1m" in betas


class Anthropic(Dialect):
    name = "anthropic"
    provider = "https://api.anthropic.com"
    path = "/v1/messages"
    aside_paths = ("/v1/messages/count_tokens",)
    history_field = "messages"
    head_fields = (
        "model",
        "system",
        "tools",
        "thinking",
        "max_tokens",
        "cache_control",
        "thread",
        "betas",
        "resumption",
        "fallback_credit_token",
    )
    system_follows_user = True
    breakpoint_slots = 4
    describe, parts = staticmethod(content.describe), staticmethod(content.parts)
    changed_lines = staticmethod(change_notes.changed_lines)
    read_reply, stream, merger = staticmethod(replies.read_reply), replies.Stream, replies.AnthropicMerger

    def read_head(self, fields: Json) -> Head:
        tools, system = fields.get("tools") or [], blocks(fields.get("system"))
        loaded = [breakpoints.bare(tool) for tool in tools if not tool.get("defer_loading")]
        bound = [loaded, [block["text"] for block in system if not block["text"].startswith(_BILLING)]]
        ours = [tool for tool in tools if own_tool(tool.get("name", ""))]
        return Head(
            model=fields.get("model") or "",
            digest=digest(bound),
            tokens=len(dumps(bound)) // BYTES_PER_TOKEN,
            tools=tuple(tool["name"] for tool in ours),
            own_tokens=len(dumps(ours)) // BYTES_PER_TOKEN,
            has_tools=bool(tools),
            declared=tuple(weighed(tool.get("name"), tool) for tool in loaded),
            max_output=fields.get("max_tokens") or 0,
            long_window=asks_long_window(str(fields.get("betas"))),
            manual_thinking=(fields.get("thinking") or {}).get("type") == "enabled",
            breakpoints=breakpoints.lifetimes([*tools, *system]),
            tail_breakpoint=breakpoints.lifetime_of(fields),
            server_state="thread" if fields.get("thread") else "",
            holds_all=(fields.get("thread") or {}).get("type") == "create",
            repeats=bool(fields.get("fallback_credit_token") or (fields.get("resumption") or {}).get("token")),
        )

    def append_text(self, message: Json, text: str, *, results_only: bool = False) -> Json:
        if isinstance(message["content"], str):
            return message | {"content": message["content"] + text}
        *before, last = message["content"]
        if last["type"] == "tool_result":
            # Inside the result where it can be: text after results teaches models to wait for the user.
            if content.takes_text(last):
                inner = self.append_text(last | {"content": last.get("content") or ""}, text)
                return message | {"content": [*before, inner]}
            if results_only:
                return message
        if last["type"] == "text":
            return message | {"content": [*before, last | {"text": last["text"] + text}]}
        return message | {"content": [*before, last, {"type": "text", "text": text}]}

    def append_to_result(self, message: Json, text: str) -> Json:
        said = message["content"]
        end = max(at for at, block in enumerate(said, 1) if block["type"] == "tool_result")
        return message | {"content": [*self.append_text({"content": said[:end]}, text)["content"], *said[end:]]}

    def residue(self, message: Json, *, keep_typed: bool) -> Json | None:
        kept = list(Shares.of(blocks(message["content"])).residue(keep_typed=keep_typed).values())
        return message | {"content": kept} if kept else None

    def clear(self, message: Json, texts: Mapping[str, str]) -> Json:
        def cleared(block: Json) -> Json:
            if block["type"] != "tool_result" or block["tool_use_id"] not in texts:
                return block
            return block | {"content": authors.in_place_of(content.result_text(block), texts[block["tool_use_id"]])}

        if CHANGED_LINES in texts:
            message = change_notes.cleared(message, texts[CHANGED_LINES])
        kept = Shares.of(blocks(message["content"])).cleared(texts)
        return message | {"content": [cleared(block) for block in kept.values()]}

    def note(self, text: str) -> Json:
        return {"role": "user", "content": [{"type": "text", "text": text}]}

    def reply(self, text: str, beside: Json) -> Json:
        return self.note(text) | {"role": "assistant"}

    def results(self, answers: Sequence[tuple[Call, Sequence[Part]]], *, failed: bool = False) -> list[Json]:
        def block(part: Part) -> Json:
            if part.kind != "media":
                return {"type": "text", "text": part.text}
            source = {"type": "base64", "media_type": part.name, "data": part.text}
            return {"type": "image" if part.name.startswith("image/") else "document", "source": source}

        def result(call: Call, parts: Sequence[Part]) -> Json:
            said = parts[0].text if len(parts) == 1 else [block(part) for part in parts]
            return {"type": "tool_result", "tool_use_id": call.id, "content": said} | (
                {"is_error": True} if failed else {}
            )

        return [{"role": "user", "content": [result(*answer) for answer in answers]}]

    def result(self, call: Call, parts: Sequence[Part]) -> Json:
        block: Json = self.results([(call, parts)])[0]["content"][0]
        return block

    def read_call(self, call: Json) -> Part:
        return content.parts_of([call])[0]

    def declare(self, fields: Json, tools: Sequence[Json]) -> Json:
        return {"tools": [*(fields.get("tools") or ()), *tools]}

    def without_thinking(self, message: Json) -> Json:
        said = [block for block in message["content"] if block["type"] not in content.THINKING]
        return message | {"content": said or [{"type": "text", "text": "(no reply)"}]}

    def with_breakpoint(self, message: Json, lifetime: Lifetime) -> Json:
        return breakpoints.with_breakpoint(message, lifetime)

    def without_breakpoints(self, message: Json) -> Json:
        return breakpoints.without_breakpoints(message)

    def with_head_breakpoints(self, fields: Json, head: Lifetime, tail: Lifetime) -> Json:
        return breakpoints.with_head_breakpoints(fields, ("tools", "system"), head, tail)

    def error(self, status: int, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
