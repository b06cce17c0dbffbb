"""Merging Chat Completions."""

from collections.abc import Container, Hashable, Sequence

from ctxsnip.core.codec import Json
from ctxsnip.dialects.merging import Merger, summed

_OUTPUT = ("completion_tokens", "completion_tokens_details")
_TEXTS = ("content", "reasoning_content", "reasoning")


class ChatMerger(Merger):
    def __init__(self, hidden: Container[str]) -> None:
        super().__init__(hidden)
        self._id: Json = {}
        # The id last given at each index: some servers give parallel calls one index.
        self._call_at: dict[Hashable, Hashable] = {}

    def _usage_in(self, event: Json) -> Json | None:
        return event.get("usage")

    def feed(self, event: Json) -> list[Json]:
        if "id" in event:
            self._id = self._id or ({"id": event["id"]} if event["id"] else {})
            event = event | self._id
        if event.get("type") == "[DONE]" or (not event.get("choices") and event.get("usage")):
            self._ending.append(event)
            return []
        if not event.get("choices"):
            return [event]
        choice = event["choices"][0]
        delta = self._shown_part(choice.get("delta") or {})
        if choice.get("finish_reason"):
            self._ending.append(event | {"choices": [choice | {"delta": {}}]})
            event, choice = (
                {key: value for key, value in event.items() if key != "usage"},
                choice | {"finish_reason": None},
            )
        return [event | {"choices": [choice | {"delta": delta}]}] if delta else []

    def _shown_part(self, delta: Json) -> Json:
        calls = []
        for piece in delta.get("tool_calls") or ():
            index = piece.get("index")
            self._call_at[index] = piece.get("id") or self._call_at.get(index, index)
            position = self._position(self._call_at[index], (piece.get("function") or {}).get("name"))
            calls += [] if position is None else [piece | {"index": position}]
        repeated = ("tool_calls",) if self._first_leg else ("tool_calls", "role")
        return {key: value for key, value in delta.items() if key not in repeated} | (
            {"tool_calls": calls} if calls else {}
        )

    def end(self) -> list[Json]:
        def merged(event: Json) -> Json:
            if event.get("usage"):
                event = event | {"usage": summed(event["usage"], self._earlier_usage, *_OUTPUT)}
            return (
                event | {"choices": [_stopped(event["choices"][0], self._shown > 0)]} if event.get("choices") else event
            )

        return [merged(event) for event in self._ending]

    def whole(self, legs: Sequence[Json]) -> Json:
        messages = [leg["choices"][0]["message"] for leg in legs]
        made = messages[-1].get("tool_calls") or ()
        calls = [call for call in made if (call.get("function") or {}).get("name") not in self._hidden]
        message = {key: value for key, value in messages[-1].items() if key != "tool_calls" or not made}
        for name in _TEXTS:
            if text := "".join(each[name] for each in messages if isinstance(each.get(name), str)):
                message[name] = text
        choice = _stopped(legs[-1]["choices"][0], bool(calls)) | {
            "message": message | ({"tool_calls": calls} if calls else {})
        }
        usage = self._usage_of(legs, *_OUTPUT)
        return legs[-1] | {"choices": [choice], "usage": usage}

    def failure(self, error: Json) -> Json:
        return error


def _stopped(choice: Json, calls_shown: bool) -> Json:
    return (
        choice | {"finish_reason": "stop"}
        if choice.get("finish_reason") == "tool_calls" and not calls_shown
        else choice
    )
