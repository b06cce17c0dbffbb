"""Reading a Chat Completions response, whole or streamed, and merging several. Of its choices, the first counts."""

from collections.abc import Container, Hashable, Sequence
from typing import Any

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Part, Reply
from ctxsnip.core.tools import own_tool
from ctxsnip.dialects.base import Merger, StreamReader
from ctxsnip.dialects.chat.messages import REASONING_BLOCKS, REASONING_TEXTS, call_part
from ctxsnip.dialects.openai import read_usage

# The fields that arrive in pieces. Any other comes whole, and some servers repeat it in every chunk.
_GROWING = {"content", "refusal", "arguments", "input", "text", "summary", "thinking", *REASONING_TEXTS}
_OUTPUT = ("completion_tokens", "completion_tokens_details")
# What a merged message has of every leg.
_SAID = ("content", "annotations", *REASONING_TEXTS)
# The kinds of content part that arrive in pieces, each under a key of its own name.
_GROWING_PARTS = ("text", "thinking")


def read_reply(body: Json) -> Reply:
    usage = body.get("usage") or {}
    details = usage.get("prompt_tokens_details") or {}
    read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    messages = [choice["message"] for choice in body["choices"][:1]]
    prompt, output = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    # xAI and Gemini bill reasoning as output, and count it only in the total. Some gateways count the cache there.
    apart = (usage.get("total_tokens") or 0) - prompt - output
    if prompt and apart > 0 and apart not in (read, written, (read or 0) + (written or 0)):
        output += apart
    return Reply(messages, read_usage(prompt, read, written, output))


class _Pieces(list[str]):
    """A text that is still growing. Joining it once keeps a long stream linear."""


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        held = whole.get(key)
        if key in _GROWING and (type(value) is list or (type(held) is list and isinstance(value, str))):
            whole[key] = _with_parts(held, value)
        elif key in _GROWING and isinstance(value, str):
            whole[key] = held if isinstance(held, _Pieces) else _Pieces()
            whole[key].append(value)
        elif isinstance(value, dict):
            whole[key] = held if isinstance(held, dict) else {}
            _merge(whole[key], value)
        elif isinstance(value, list) and isinstance(held, list):
            whole[key] = held + [each for each in value if each not in held]
        elif value or held is None:
            whole[key] = value


def _with_parts(held: Any, value: str | list[Any]) -> Any:
    """Mistral sends lists of parts and plain strings in one stream. The whole is a list of parts."""
    if not value:
        return held
    parts = held if type(held) is list else _with_parts([], _joined(held or ""))
    for each in [value] if isinstance(value, str) else value:
        part = each if isinstance(each, dict) else {"type": "text", "text": each}
        if not (parts and part.get("type") in _GROWING_PARTS and parts[-1].get("type") == part["type"]):
            parts.append({})
        _merge(parts[-1], part)
    return parts


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, list):
        return [_joined(each) for each in value]
    return {key: _joined(each) for key, each in value.items()} if isinstance(value, dict) else value


class Stream(StreamReader):
    def __init__(self) -> None:
        self._message: Json = {"role": "assistant", "content": None}
        self._calls: list[Json] = []
        self._by_index: dict[int | None, int] = {}
        self._announced: set[int] = set()
        self._usage: Json | None = None
        self._finished = self._failed = False

    def feed(self, event: Json) -> list[Part]:
        # An error may be followed by `[DONE]`, but what came before it is no response.
        self._failed = self._failed or bool(event.get("error"))
        if self._failed:
            return []
        complete: list[int] = []
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                complete += self._take(dict(choice.get("delta") or {}))
                self._finished = self._finished or bool(choice.get("finish_reason"))
        self._usage = event.get("usage") or self._usage
        if event.get("type") == "[DONE]" or (self._finished and event.get("usage")):
            self.done = self._finished = True
        due = [at for at in (range(len(self._calls)) if self._finished else complete) if at not in self._announced]
        self._announced.update(due)
        return [call_part(_joined(self._calls[at])) for at in due]

    def end(self) -> list[Part]:
        """Some servers send neither usage nor `[DONE]`, and a few no reason for finishing either."""
        whole = self._calls and all(call_part(_joined(call)).arguments is not None for call in self._calls)
        return self.feed({"type": "[DONE]"}) if self._finished or whole else []

    def is_opening(self, event: Json) -> bool:
        choices = event.get("choices")
        return isinstance(choices, list) and all(map(_says_nothing, choices))

    def _take(self, delta: Json) -> list[int]:
        """Return the positions of our own calls whose arguments have just become whole."""
        complete = [at for piece in delta.pop("tool_calls", None) or () if self._is_whole(at := self._add_call(piece))]
        for key in REASONING_BLOCKS:
            for piece in delta.pop(key, None) or ():
                held = self._message.setdefault(key, [])
                last = held[-1] if held else {}
                if not last or last.get("signature") or any(last.get(k) != piece.get(k) for k in ("type", "index")):
                    held.append({})
                _merge(held[-1], piece)
        _merge(self._message, delta)
        return complete

    def _add_call(self, piece: Json) -> int:
        at = self._by_index.get(piece.get("index"))
        # Gemini gives parallel calls one index, or none.
        if at is None or piece.get("id") not in (None, "", self._calls[at]["id"]):
            at = self._by_index[piece.get("index")] = len(self._calls)
            self._calls.append({"id": ""})
        _merge(self._calls[at], {key: value for key, value in piece.items() if key != "index"})
        return at

    def _is_whole(self, at: int) -> bool:
        """Some clients run a call as soon as its arguments parse, without waiting for the end of the response."""
        function = self._calls[at].get("function") or {}
        pieces = function.get("arguments")
        if not (own_tool(function.get("name") or "") and isinstance(pieces, _Pieces) and "}" in pieces[-1]):
            return False
        return call_part(_joined(self._calls[at])).arguments is not None

    def reply(self) -> Reply:
        message = _joined(self._message | ({"tool_calls": self._calls} if self._calls else {}))
        return read_reply({"choices": [{"message": message}], "usage": self._usage})


def _says_nothing(choice: Any) -> bool:
    delta = choice.get("delta") or {} if isinstance(choice, dict) and not choice.get("finish_reason") else None
    return isinstance(delta, dict) and not any(value for key, value in delta.items() if key != "role")


class ChatMerger(Merger):
    def __init__(self, hidden: Container[str], *, as_billed: bool = False) -> None:
        super().__init__(hidden, as_billed=as_billed)
        self._id: Json = {}
        # The id last given at each index: some servers give parallel calls one index.
        self._call_at: dict[Hashable, Hashable] = {}

    def _usage_in(self, event: Json) -> Json | None:
        return event.get("usage")

    def feed(self, event: Json) -> list[Json]:
        if "id" in event:
            self._id = self._id or ({"id": event["id"]} if event["id"] else {})
            event = event | self._id
        choices = event.get("choices") or ()
        # OpenRouter's usage comes after the end, beside a choice that is empty.
        only_usage = event.get("usage") and (not choices or (self._ending and all(map(_says_nothing, choices))))
        if event.get("type") == "[DONE]" or only_usage:
            self._ending.append(event)
            return []
        # A request for several choices hides nothing.
        if not choices or event.get("error") or any(choice.get("index") for choice in choices):
            return [event]
        choice = choices[0]
        if not self._first_leg and _says_nothing(choice):
            return []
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
        repeated = ("tool_calls",) if delta.get("role") and self._opens() else ("tool_calls", "role")
        return {key: value for key, value in delta.items() if key not in repeated} | (
            {"tool_calls": calls} if calls else {}
        )

    def end(self) -> list[Json]:
        def merged(event: Json) -> Json:
            if event.get("usage"):
                event = event | {"usage": self._summed(event["usage"], *_OUTPUT)}
            return (
                event | {"choices": [_stopped(event["choices"][0], self._shown > 0)]} if event.get("choices") else event
            )

        return [merged(event) for event in self._ending]

    def whole(self, legs: Sequence[Json]) -> Json:
        messages = [leg["choices"][0]["message"] for leg in legs]
        made = messages[-1].get("tool_calls") or ()
        calls = [call for call in made if (call.get("function") or {}).get("name") not in self._hidden]
        message = {key: value for key, value in messages[-1].items() if key != "tool_calls" or not made}
        said: Json = {}
        for each in messages:
            _merge(said, {name: each[name] for name in _SAID if each.get(name)})
        message |= _joined(said)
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
