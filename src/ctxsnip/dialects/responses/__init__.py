"""OpenAI Responses."""

from collections.abc import Mapping, Sequence
from typing import Any

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Call, Head, Part
from ctxsnip.dialects import authors, openai
from ctxsnip.dialects.breakpoints import blocks
from ctxsnip.dialects.responses import items, replies

_SERVER_STATE = ("previous_response_id", "conversation")
_NO_SCREENSHOT = {"type": "computer_screenshot", "image_url": openai.BLANK_IMAGE}


class Responses(openai.OpenAIFormat):
    """It adds no cache breakpoints: some models and the ChatGPT backend refuse them."""

    name = "responses"
    path = "/v1/responses"
    aside_paths = ("/v1/responses/input_tokens", "/v1/responses/compact")
    compacts_apart = True
    history_field = "input"
    head_fields = ("model", "instructions", "tools", "max_output_tokens", *openai.CACHE_FIELDS, *_SERVER_STATE)
    describe, parts = staticmethod(items.describe), staticmethod(items.parts)
    read_reply, stream, merger = staticmethod(replies.read_reply), replies.Stream, replies.ResponsesMerger

    def read_head(self, fields: Json) -> Head:
        leans_on = next((name for name in _SERVER_STATE if fields.get(name)), "")
        return openai.read_head(fields, fields.get("max_output_tokens"), leans_on)

    def is_aside(self, message: Json) -> bool:
        return message.get("type") == "compaction_trigger" or super().is_aside(message)

    def history(self, value: Any) -> Sequence[Any]:
        return [{"role": "user", "content": value}] if isinstance(value, str) else list(value)

    def append_text(self, message: Json, text: str, *, results_only: bool = False) -> Json:
        kind = items.kind_of(message)
        if kind in items.PLAIN_OUTPUTS:
            return message | {"output": openai.ending_in(message.get("output"), text, "input_text")}
        if kind == "shell_call_output" and message["output"]:
            *before, last = message["output"]
            key = "stderr" if last.get("stderr") else "stdout"
            return message | {"output": [*before, last | {key: last.get(key, "") + text}]}
        if kind != "message":
            return message
        content = openai.ending_in(message["content"], text, "input_text")
        added = len(blocks(content)) - len(blocks(message["content"]))
        return (
            _with_parts(message, content, [*range(len(content) - 1), -1]) if added else message | {"content": content}
        )

    def residue(self, message: Json, *, keep_typed: bool) -> Json | None:
        if items.kind_of(message) != "message":
            return None
        kept = items.shares_of(message).residue(keep_typed=keep_typed)
        if len(kept) == len(blocks(message["content"])):
            return message
        return _with_parts(message, list(kept.values()), list(kept)) if kept else None

    def clear(self, message: Json, texts: Mapping[str, str]) -> Json:
        if items.kind_of(message) == "message":
            kept = items.shares_of(message).cleared(texts, "input_text")
            return _with_parts(message, list(kept.values()), list(kept))
        placeholder = texts.get(message.get("call_id") or message.get("id") or "")
        if placeholder is None:
            return message
        if message["type"] == "shell_call_output":
            emptied = [each | {"stdout": placeholder, "stderr": ""} for each in message["output"]]
            return message | {"output": emptied}
        if message["type"] == "computer_call_output":
            return message | {"output": dict(_NO_SCREENSHOT)}
        if message["type"] not in items.PLAIN_OUTPUTS:
            return message
        return message | {"output": authors.in_place_of(openai.text_of(message.get("output")), placeholder)}

    def note(self, text: str) -> Json:
        return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}

    def reply(self, text: str, beside: Json) -> Json:
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}

    def results(self, answers: Sequence[tuple[Call, Sequence[Part]]], *, failed: bool = False) -> list[Json]:
        return [_result(call, parts, failed) for call, parts in answers]

    def declare(self, fields: Json, tools: Sequence[Json]) -> Json:
        # Left to itself, this API makes a schema strict, and the model must then fill in every argument.
        ours = [{"type": "function", **openai.as_function(tool), "strict": False} for tool in tools]
        return {"tools": [*(fields.get("tools") or ()), *ours]}


def _with_parts(message: Json, content: list[Json], origins: list[int]) -> Json:
    """Keep Codex's labels in step with the parts. `origins` gives the old position of each."""
    count, changed = len(blocks(message["content"])), message | {"content": content}
    if labels := message.get(items.LABELS):
        lists = {key: value for key, value in labels.items() if isinstance(value, list) and len(value) == count > 0}
        changed[items.LABELS] = labels | {key: [value[index] for index in origins] for key, value in lists.items()}
    return changed


def _result(call: Call, parts: Sequence[Part], failed: bool) -> Json:
    kind, text = call.kind or "function_call", "\n".join(part.text for part in parts if part.kind != "media")
    item: Json = {"type": f"{kind}_output", "call_id": call.id}
    match kind:
        case "tool_search_call":
            return item | {"type": "tool_search_output", "execution": "client", "tools": []}
        case "shell_call":
            outcome = {"type": "exit", "exit_code": int(failed)}
            return item | {"output": [{"stdout": text, "stderr": "", "outcome": outcome}]}
        case "computer_call":
            return item | {"output": dict(_NO_SCREENSHOT)}
        case "apply_patch_call":
            return item | {"status": "failed" if failed else "completed", "output": text}
        case "local_shell_call":
            return {"type": item["type"], "id": call.id, "output": text}
    return item | {"output": [_part(part) for part in parts] if any(p.kind == "media" for p in parts) else text}


def _part(part: Part) -> Json:
    if part.kind != "media":
        return {"type": "input_text", "text": part.text}
    url = f"data:{part.name};base64,{part.text}"
    if part.name.startswith("image/"):
        return {"type": "input_image", "image_url": url}
    return {"type": "input_file", "filename": "recalled", "file_data": url}
