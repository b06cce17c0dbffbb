"""Merging Anthropic Messages."""

from collections.abc import Container, Sequence

from ctxsnip.core.codec import Json
from ctxsnip.dialects.merging import Merger, summed

_OUTPUT = ("output_tokens", "output_tokens_details")


class AnthropicMerger(Merger):
    def __init__(self, hidden: Container[str]) -> None:
        super().__init__(hidden)
        self._input_usage: Json = {}
        self._calls_shown = False

    def _usage_in(self, event: Json) -> Json | None:
        return event.get("usage")

    def feed(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind == "message_start":
            self._input_usage = event["message"].get("usage") or {}
            return [event] if self._first_leg else []
        if kind in ("message_delta", "message_stop"):
            self._ending.append(event)
            return []
        if "index" not in event:
            return [event]
        block = event.get("content_block") or {}
        is_call = block.get("type") == "tool_use"
        position = self._position(event["index"], block["name"] if is_call else None)
        self._calls_shown |= is_call and position is not None
        return [] if position is None else [event | {"index": position}]

    def end(self) -> list[Json]:
        def merged(event: Json) -> Json:
            reported = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
            usage = summed(self._input_usage | reported, self._earlier_usage, *_OUTPUT)
            return event | {"delta": _stopped(event["delta"], self._calls_shown), "usage": usage}

        return [merged(event) if event["type"] == "message_delta" else event for event in self._ending]

    def whole(self, legs: Sequence[Json]) -> Json:
        blocks = (block for leg in legs for block in leg["content"])
        content = [block for block in blocks if block["type"] != "tool_use" or block["name"] not in self._hidden]
        usage = self._usage_of(legs, *_OUTPUT)
        last = _stopped(legs[-1], any(block["type"] == "tool_use" for block in content))
        return last | {"content": content, "usage": usage}

    def failure(self, error: Json) -> Json:
        return error | {"type": "error"}


def _stopped(holder: Json, calls_shown: bool) -> Json:
    return (
        holder | {"stop_reason": "end_turn"} if holder.get("stop_reason") == "tool_use" and not calls_shown else holder
    )
