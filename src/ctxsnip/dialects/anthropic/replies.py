"""Reading an Anthropic response, whole or streamed."""

from ctxsnip.core.codec import Json, loads
from ctxsnip.core.facts import Part, Reply, Usage
from ctxsnip.dialects.anthropic.content import parts
from ctxsnip.dialects.base import StreamReader


def read_reply(body: Json) -> Reply:
    content = body["content"]
    return Reply([{"role": "assistant", "content": content}] if content else [], _usage(body.get("usage")))


def _usage(usage: Json | None) -> Usage | None:
    if not usage:
        return None
    # With server tools the totals add up several prompts. The last one is the context's size.
    prompts = [each for each in usage.get("iterations") or () if each.get("type") == "message"]
    prompt = prompts[-1] if prompts else usage
    return Usage(
        fresh=prompt.get("input_tokens") or 0,
        read=prompt.get("cache_read_input_tokens") or 0,
        written=prompt.get("cache_creation_input_tokens") or 0,
        written_hour=(prompt.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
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
        return parts([block]) if block["type"] == "tool_use" else []

    def reply(self) -> Reply:
        closed = [block for index, block in self._blocks.items() if index not in self._pieces]
        return read_reply({"content": closed, "usage": self._usage})
