"""Merging OpenAI Responses."""

from collections.abc import Container, Sequence
from itertools import count

from ctxsnip.core.codec import Json
from ctxsnip.dialects.merging import Merger, summed

_OUTPUT = ("output_tokens", "output_tokens_details")
_OPENING = ("response.created", "response.queued", "response.in_progress")


class ResponsesMerger(Merger):
    def __init__(self, hidden: Container[str]) -> None:
        super().__init__(hidden)
        self._items: list[Json] = []
        self._sequence = count()
        # A stream must end as the response that it began as.
        self._identity: Json = {}

    def _usage_in(self, event: Json) -> Json | None:
        usage: Json | None = (event.get("response") or {}).get("usage")
        return usage

    def _numbered(self, event: Json) -> Json:
        return event | {"sequence_number": next(self._sequence)} if "sequence_number" in event else event

    def _is_shown(self, item: Json) -> bool:
        return _called(item) not in self._hidden

    def feed(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind in ("response.completed", "response.incomplete", "[DONE]"):
            self._ending.append(event)
            return []
        if kind in _OPENING and not self._first_leg:
            return []
        if kind == "response.created":
            self._identity = {key: value for key, value in event["response"].items() if key in ("id", "created_at")}
        if "output_index" in event:
            position = self._position(event["output_index"], _called(event.get("item") or {}))
            if position is None:
                return []
            event = event | {"output_index": position}
        if kind == "response.output_item.done":
            if not self._is_shown(event["item"]):
                return []
            self._items.append(event["item"])
        return [self._numbered(event)]

    def end(self) -> list[Json]:
        def merged(response: Json) -> Json:
            output = self._items or list(filter(self._is_shown, response.get("output") or ()))
            return (
                response
                | self._identity
                | {"output": output, "usage": summed(response.get("usage"), self._earlier_usage, *_OUTPUT)}
            )

        ending = (
            event | {"response": merged(event["response"])} if "response" in event else event for event in self._ending
        )
        return [self._numbered(event) for event in ending]

    def whole(self, legs: Sequence[Json]) -> Json:
        output = [item for leg in legs for item in leg["output"] if self._is_shown(item)]
        usage = self._usage_of(legs, *_OUTPUT)
        return legs[-1] | {"output": output, "usage": usage}

    def failure(self, error: Json) -> Json:
        return self._numbered({**error.get("error", {}), **error, "type": "error", "sequence_number": 0})


def _called(item: Json) -> str | None:
    return item.get("name") if item.get("type") == "function_call" and not item.get("namespace") else None
