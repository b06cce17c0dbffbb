"""OpenAI Chat Completions, and the many servers that speak it."""

from collections.abc import Callable, Mapping, Sequence

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import OUTPUT, WHOLE, Call, Head, Lifetime, Part
from ctxsnip.dialects import authors, breakpoints, openai
from ctxsnip.dialects.chat import messages, replies
from ctxsnip.dialects.shares import Shares


class Chat(openai.OpenAIFormat):
    name = "chat"
    path = "/v1/chat/completions"
    history_field = "messages"
    head_fields = ("model", "tools", "max_tokens", "max_completion_tokens", *openai.CACHE_FIELDS)
    # For Claude behind a gateway such as OpenRouter.
    breakpoint_slots = 4
    describe, parts = staticmethod(messages.describe), staticmethod(messages.parts)
    read_reply, stream, merger = staticmethod(replies.read_reply), replies.Stream, replies.ChatMerger

    def read_head(self, fields: Json) -> Head:
        return openai.read_head(fields, fields.get("max_completion_tokens") or fields.get("max_tokens"))

    def read_call(self, call: Json) -> Part:
        return messages.call_part(call)

    def append_text(self, message: Json, text: str, *, results_only: bool = False) -> Json:
        return message | {"content": openai.ending_in(message.get("content"), text, "text")}

    def residue(self, message: Json, *, keep_typed: bool) -> Json | None:
        said = breakpoints.blocks(message.get("content") if message["role"] == "user" else None)
        kept = list(Shares.of(said).residue(keep_typed=keep_typed).values())
        return message | {"content": kept} if kept else None

    def clear(self, message: Json, texts: Mapping[str, str]) -> Json:
        if message["role"] == "user":
            kept = Shares.of(breakpoints.blocks(message.get("content"))).cleared(texts)
            # Some servers take no parts.
            as_string = WHOLE in texts and kept and isinstance(message["content"], str)
            return message | {"content": texts[OUTPUT] if as_string else list(kept.values())}
        if (placeholder := texts.get(message.get("tool_call_id", ""))) is None:
            return message
        return message | {"content": authors.in_place_of(openai.text_of(message.get("content")), placeholder)}

    def note(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def reply(self, text: str, beside: Json) -> Json:
        # A server that sends this field may refuse an assistant message without it.
        return super().reply(text, beside) | ({"reasoning_content": ""} if "reasoning_content" in beside else {})

    def results(self, answers: Sequence[tuple[Call, Sequence[Part]]], *, failed: bool = False) -> list[Json]:
        def text(part: Part) -> str:
            return f"[{part.name}: a tool result in this API holds only text]" if part.kind == "media" else part.text

        return [
            {"role": "tool", "tool_call_id": call.id, "content": "\n".join(map(text, parts))} for call, parts in answers
        ]

    def declare(self, fields: Json, tools: Sequence[Json]) -> Json:
        ours = [{"type": "function", "function": openai.as_function(tool)} for tool in tools]
        return {"tools": [*(fields.get("tools") or ()), *ours]}

    def without_thinking(self, message: Json) -> Json:
        reasoning = (*messages.REASONING_TEXTS, *messages.REASONING_BLOCKS)
        rest = {key: value for key, value in message.items() if key not in reasoning}
        return rest if rest.get("content") or rest.get("tool_calls") else rest | {"content": "(no reply)"}

    def with_breakpoint(self, message: Json, lifetime: Lifetime) -> Json:
        if not messages.describe(message).breakpoints:
            return breakpoints.with_breakpoint(message, lifetime)
        return _each_holder(message, breakpoints.for_an_hour) if lifetime == "1h" else message

    def without_breakpoints(self, message: Json) -> Json:
        return _each_holder(message, breakpoints.bare)

    def with_head_breakpoints(self, fields: Json, head: Lifetime, tail: Lifetime) -> Json:
        return breakpoints.with_head_breakpoints(fields, ("tools",), head, tail)


def _each_holder(message: Json, change: Callable[[Json], Json]) -> Json:
    """Clients put breakpoints on content parts, on calls, and on the message itself."""
    lists = [key for key in ("content", "tool_calls") if isinstance(message.get(key), list)]
    return change(message | {key: [change(holder) for holder in message[key]] for key in lists})
