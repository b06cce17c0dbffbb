"""Reading a Responses response, whole or streamed."""

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Part, Reply
from ctxsnip.dialects.base import StreamReader
from ctxsnip.dialects.openai import read_usage
from ctxsnip.dialects.responses.items import call_part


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

    def reply(self) -> Reply:
        return read_reply(self._response | {"output": self._items})


def _calls(items: list[Json]) -> list[Part]:
    return [call_part(item) for item in items if item.get("type") in ("function_call", "custom_tool_call")]
