"""Reading a Responses response, whole or streamed, and merging several."""

from collections.abc import Container, Sequence
from itertools import count

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Part, Reply
from ctxsnip.dialects.base import Merger, StreamReader
from ctxsnip.dialects.openai import read_usage
from ctxsnip.dialects.responses.items import call_part

_OUTPUT = ("output_tokens", "output_tokens_details")
_OPENING = ("response.created", "response.queued", "response.in_progress")
_ENDING = ("response.completed", "response.incomplete", "response.failed", "[DONE]")


def read_reply(body: Json) -> Reply:
    usage = body.get("usage") or {}
    details = usage.get("input_tokens_details") or {}
    read, written = details.get("cached_tokens"), details.get("cache_write_tokens")
    return Reply(list(body["output"]), read_usage(usage.get("input_tokens"), read, written, usage.get("output_tokens")))


class Stream(StreamReader):
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json = {}

    def feed(self, event: Json) -> list[Part]:
        match event.get("type"):
            case "response.output_item.done":
                self._items.append(event["item"])
                return _calls([event["item"]])
            case "response.completed" | "response.incomplete":
                self._response, self.done = event["response"], True
                # Some backends leave this event's output empty, and some send no other.
                if not self._items:
                    self._items = self._response.get("output") or []
                    return _calls(self._items)
        return []

    def is_opening(self, event: Json) -> bool:
        # The ChatGPT backend has events of its own, such as `codex.rate_limits`.
        kind = str(event.get("type"))
        return kind in (*_OPENING, "response.metadata") or kind.startswith("codex.")

    def reply(self) -> Reply:
        return read_reply(self._response | {"output": self._items})


def _calls(items: list[Json]) -> list[Part]:
    return [call_part(item) for item in items if item.get("type") in ("function_call", "custom_tool_call")]


class ResponsesMerger(Merger):
    def __init__(self, hidden: Container[str], *, as_billed: bool = False) -> None:
        super().__init__(hidden, as_billed=as_billed)
        self._items: list[Json] = []
        self._sequence = count()
        # A stream must end as the response that it began as.
        self._identity: Json = {}
        # In this leg: whether any item has had an event of its own, and by its ids whether each is shown.
        self._has_items = False
        self._shown_by_id: dict[str | None, bool] = {}

    def next_leg(self, unseen: Sequence[Json] = ()) -> None:
        super().next_leg(unseen)
        self._has_items, self._shown_by_id = False, {}

    def _usage_in(self, event: Json) -> Json | None:
        usage: Json | None = (event.get("response") or {}).get("usage")
        return usage

    def _numbered(self, event: Json) -> Json:
        return event | {"sequence_number": next(self._sequence)} if "sequence_number" in event else event

    def _is_shown(self, item: Json) -> bool:
        return _called(item) not in self._hidden

    def feed(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind in _ENDING:
            if not self._has_items:
                self._items += filter(self._is_shown, (event.get("response") or {}).get("output") or ())
            self._ending.append(event)
            return []
        if kind in _OPENING and not self._opens():
            return []
        if kind == "response.created":
            self._identity = {key: value for key, value in event["response"].items() if key in ("id", "created_at")}
        if "output_index" in event:
            position = self._position(event["output_index"], _called(event.get("item") or {}))
            if position is None:
                return []
            event = event | {"output_index": position}
        elif not self._is_about_shown(event):
            return []
        if kind == "response.output_item.done":
            self._has_items = True
            if not self._is_shown(event["item"]):
                return []
            self._items.append(event["item"])
        return [self._numbered(event)]

    def _is_about_shown(self, event: Json) -> bool:
        """llama.cpp numbers no item, and may name none. Arguments then belong to the call that was added last."""
        if item := event.get("item"):
            shown = self._is_shown(item)
            if item.get("type") == "function_call":
                self._shown_by_id |= dict.fromkeys((item.get("id"), item.get("call_id"), None), shown)
            return shown
        if not event.get("type", "").startswith("response.function_call_arguments."):
            return True
        return self._shown_by_id.get(event.get("item_id"), self._shown_by_id.get(None, True))

    def end(self) -> list[Json]:
        def merged(response: Json) -> Json:
            # A client goes on from a stored response by its id, and only the last one holds the answer.
            identity = {} if response.get("store") else self._identity
            usage = self._summed(response.get("usage"), *_OUTPUT)
            return response | identity | {"output": self._items, "usage": usage}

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
