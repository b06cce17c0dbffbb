"""Reading an Anthropic response, whole or streamed, and merging several."""

from collections.abc import Container, Sequence

from ctxsnip.core.codec import Json, loads
from ctxsnip.core.facts import Part, Reply, Usage
from ctxsnip.dialects.anthropic.content import parts_of
from ctxsnip.dialects.base import Merger, StreamReader

_OUTPUT = ("output_tokens", "output_tokens_details", "server_tool_use")


def read_reply(body: Json) -> Reply:
    content = body["content"]
    return Reply([{"role": "assistant", "content": content}] if content else [], _usage(body.get("usage")))


def _usage(usage: Json | None) -> Usage | None:
    if not usage:
        return None
    # With server tools the totals add up several prompts. The last one is the context's size.
    prompts = [each for each in usage.get("iterations") or () if each.get("type") == "message"]
    prompt = prompts[-1] if prompts else usage
    # A gateway that does not know the lifetimes of what it wrote may fill in zeros.
    lifetimes = prompt.get("cache_creation") or {}
    is_told = any(lifetimes.values()) or not prompt.get("cache_creation_input_tokens")
    return Usage(
        fresh=prompt.get("input_tokens") or 0,
        read=prompt.get("cache_read_input_tokens") or 0,
        written=prompt.get("cache_creation_input_tokens") or 0,
        written_hour=lifetimes.get("ephemeral_1h_input_tokens") if is_told else None,
        output=usage.get("output_tokens") or 0,
    )


class Stream(StreamReader):
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}
        self._usage: Json = {}

    def feed(self, event: Json) -> list[Part]:
        match event.get("type"):
            case "content_block_delta":
                for key, piece in event["delta"].items():
                    if key == "citation":
                        block = self._blocks[event["index"]]
                        block["citations"] = [*(block.get("citations") or ()), piece]
                    elif key != "type" and isinstance(piece, str):
                        self._pieces[event["index"]].setdefault(key, []).append(piece)
            case "content_block_start":
                self._blocks[event["index"]] = dict(event["content_block"])
                self._pieces[event["index"]] = {}
            case "content_block_stop":
                return self._close(event["index"])
            case "message_start":
                self._usage = dict(event["message"].get("usage") or {})
                self._blocks = dict(enumerate(event["message"].get("content") or ()))
            case "message_delta":
                self._usage |= {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
            case "message_stop":
                self.done = True
                # Some gateways close no block.
                return [part for index in list(self._pieces) for part in self._close(index)]
        return []

    def is_opening(self, event: Json) -> bool:
        message = event.get("message")
        return event.get("type") == "message_start" and not (isinstance(message, dict) and message.get("content"))

    def _close(self, index: int) -> list[Part]:
        block = self._blocks[index]
        for key, pieces in self._pieces.pop(index).items():
            text = "".join(pieces)
            if key != "partial_json":
                block[key] = (block.get(key) or "") + text
            elif text:
                try:
                    block["input"] = loads(text)
                except ValueError:  # the output limit fell inside the arguments
                    return []
        return parts_of([block]) if block["type"] == "tool_use" else []

    def reply(self) -> Reply:
        closed = [block for index, block in self._blocks.items() if index not in self._pieces]
        return read_reply({"content": closed, "usage": self._usage})


class AnthropicMerger(Merger):
    def __init__(self, hidden: Container[str], *, as_billed: bool = False) -> None:
        super().__init__(hidden, as_billed=as_billed)
        self._input_usage: Json = {}
        self._calls_shown = False
        # Code execution names its container only in a leg that used it, and the client needs that to go on.
        self._container: Json = {}

    def _usage_in(self, event: Json) -> Json | None:
        """A stream gives the input at its start, and may leave it out at its end."""
        reported = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
        return self._input_usage | reported if event.get("type") == "message_delta" else None

    def _summed(self, last: Json | None, *names: str) -> Json | None:
        """The provider lists what it has added up, so that the context's size can still be read."""
        usage = super()._summed(last, *names)
        if not (usage and last and self._as_billed and self._earlier_usage):
            return usage
        legs = (leg.get("iterations") or [leg | {"type": "message"}] for leg in (*self._earlier_usage, last))
        return usage | {"iterations": [each for leg in legs for each in leg]}

    def feed(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind == "message_start":
            self._input_usage = event["message"].get("usage") or {}
            return [event] if self._opens() else []
        if kind in ("message_delta", "message_stop"):
            self._container = _container_in(event.get("delta") or {}) or self._container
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
            usage = self._summed(self._usage_in(event), *_OUTPUT)
            return event | {"delta": _stopped(event["delta"], self._calls_shown) | self._container, "usage": usage}

        return [merged(event) if event["type"] == "message_delta" else event for event in self._ending]

    def whole(self, legs: Sequence[Json]) -> Json:
        blocks = (block for leg in legs for block in leg["content"])
        content = [block for block in blocks if block["type"] != "tool_use" or block["name"] not in self._hidden]
        usage = self._usage_of(legs, *_OUTPUT)
        last = _stopped(legs[-1], any(block["type"] == "tool_use" for block in content))
        container = next(filter(None, map(_container_in, reversed(legs))), {})
        return last | container | {"content": content, "usage": usage}

    def failure(self, error: Json) -> Json:
        return error | {"type": "error"}


def _container_in(holder: Json) -> Json:
    return {"container": holder["container"]} if holder.get("container") else {}


def _stopped(holder: Json, calls_shown: bool) -> Json:
    return (
        holder | {"stop_reason": "end_turn"} if holder.get("stop_reason") == "tool_use" and not calls_shown else holder
    )
