"""A fake OpenAI Responses API.

An item's id names the reasoning that it was made with, so any instance of the fake can check the pair.
"""

import copy
import json
from dataclasses import dataclass

from tests.fakes.cache import End
from tests.fakes.openai import OpenAIStyle, Prompt
from tests.fakes.provider import Rejected, declared, digest, pieces, sse
from tests.fakes.reading import history
from tests.fakes.script import Call, Raw, Say, Stop, Think, first

_CLIENT_CALLS = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call", "computer_call")
_PARTS = {"assistant": ("output_text", "refusal"), "other": ("input_text", "input_image", "input_file", "input_audio")}


@dataclass
class _State(Prompt):
    waiting: frozenset = frozenset()
    reasoning: str = ""  # the id of the reasoning item in this run of model output
    successor: str | None = None  # the id that must come next; "" for any model output
    triggered: bool = False
    unreasoned: End | None = None  # the same prompt without its reasoning


class Responses(OpenAIStyle):
    """foreign_signatures=True accepts encrypted content that this fake did not write."""

    path = "/v1/responses"
    history_key = "input"
    overflow = "responses"

    def __init__(self, script=(), **options):
        super().__init__(script, **options)
        self._stored = {}
        self._interrupted = set()  # reasoning that ended a response, which real sessions go on sending

    def _count(self, request, state):
        counts = request.path.endswith("/input_tokens")
        return {"object": "response.input_tokens", "input_tokens": state.end.tokens} if counts else None

    def _whole(self, body):
        """The input, with whatever the server holds."""
        previous, items = body.get("previous_response_id"), history(body)
        if previous and body.get("conversation"):
            raise Rejected("Mutually exclusive parameters: 'previous_response_id' and 'conversation'.")
        if previous and previous not in self._stored:
            raise Rejected(f"Previous response with id '{previous}' not found.", code="previous_response_not_found")
        held = self._stored.get(previous or str(body.get("conversation")))
        return held + items if held else items

    def _check(self, request):
        body = request.body
        if not (items := self._whole(body)):
            raise Rejected("Missing required parameter: 'input'.")
        state = self._walk(
            request, self._head_of(body) | {"keeps": (body.get("reasoning") or {}).get("context")}, items
        )
        if state.successor is not None:
            raise _alone(state)
        for call_id in state.waiting:
            raise Rejected(f"No tool output found for function call {call_id}.")
        self._check_cache(state, body)
        return state

    def _start(self, head):
        end = self._first_end(head)
        return _State(end=end, unreasoned=end)

    def _step(self, state, item, index):
        if item.get("type") == "item_reference":
            if item["id"] not in self._stored:
                raise Rejected(f"Item with id '{item['id']}' not found.", 404)
            item = self._stored[item["id"]]
        kind = item.get("type", "message")
        if state.triggered:
            raise Rejected("'compaction_trigger' must be the last input item.")
        state.triggered = kind == "compaction_trigger"
        from_model = (
            item.get("role") == "assistant"
            or kind in ("reasoning", "program", "program_output")
            or kind.endswith("_call")
        )
        self._reasoning(state, item, kind, from_model)
        self._pair(state, item, kind, index)
        if kind == "message":
            _check_parts(item, item["content"], index)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            _check_parts(item, item["output"], index)
        read = {key: value for key, value in item.items() if not key.startswith("internal_")}
        tokens = self._tokens(read) + len(item.get("encrypted_content") or "") // 6
        # A user message ends the turn, and the turn's reasoning leaves the prompt.
        if item.get("role") == "user" and self._head["keeps"] != "all_turns":
            state.end = state.unreasoned
        is_input = item.get("role") == "user" or kind.endswith("_output")
        identity = self._append(state, item, is_input, tokens)
        if kind != "reasoning":
            state.unreasoned = state.unreasoned.then(identity, tokens, step=int(is_input))

    def _reasoning(self, state, item, kind, from_model):
        item_id, blob = item.get("id") or "", item.get("encrypted_content")
        if state.successor is not None and (
            not from_model or (state.successor and item_id not in ("", state.successor))
        ):
            raise _alone(state)
        state.successor = None
        if blob and kind in ("reasoning", "compaction"):
            ours = blob.startswith("fake.")
            if blob.split(".")[2] != digest(item.get("summary") or []) if ours else not self._foreign:
                raise Rejected("The encrypted content could not be verified.", code="invalid_encrypted_content")
        if kind == "reasoning":
            state.reasoning = item_id or (blob or "").rpartition(".")[2]  # some clients send no ids
            if (item_id or blob) and (item_id or blob) not in self._interrupted:
                state.successor = blob.split(".")[1] if blob and blob.startswith("fake.") else ""
        elif from_model and (needed := item_id.partition("_with_")[2]) and state.reasoning != "rs_" + needed:
            raise Rejected(f"Item '{item_id}' was provided without its required 'reasoning' item: 'rs_{needed}'.")

    def _pair(self, state, item, kind, index):
        call_id, caller = item.get("call_id"), (item.get("caller") or {}).get("caller_id")
        if caller and caller not in self._called:
            raise Rejected(f"No program found for caller_id {caller}.")
        if kind in _CLIENT_CALLS or kind == "program":
            self._new_call(call_id, index)
            if not item.get("async") and kind != "program":
                state.waiting |= {call_id}
        elif (called := kind.removesuffix("_output")) in (*_CLIENT_CALLS, "program") and call_id:
            # A call may have further outputs, but none of another kind.
            if call_id not in self._called or self._seen[self._called[call_id]]["type"] not in (
                called,
                "item_reference",
            ):
                raise Rejected(f"No tool call found for function call output with call_id {call_id}.")
            state.waiting -= {call_id}

    def _reply(self, request, state):
        body, usage, stopped = request.body, request.usage, first(Stop, request.parts)
        compacts = request.path.endswith("/compact")
        if state.triggered or compacts:
            made = self._id("cmp_")
            output = [{"type": "compaction", "id": made, "encrypted_content": f"fake.{made}.{digest([])}"}]
        else:
            output = self._output(request)
        usage.output = self._tokens(output)
        reply = {
            "id": self._id("resp_"),
            "object": "response.compaction" if compacts else "response",
            "created_at": 1_800_000_000,
            "status": "incomplete" if stopped else "completed",
            "error": None,
            "incomplete_details": {"reason": stopped.reason} if stopped else None,
            "model": body.get("model"),
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.read, "cache_write_tokens": usage.written},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.prompt + usage.output,
            },
        }
        if body.get("store", True):
            whole = self._seen + copy.deepcopy(output)
            self._stored |= {reply["id"]: whole, **{item["id"]: item for item in output if "id" in item}}
            if body.get("conversation"):
                self._stored[str(body["conversation"])] = whole
            elif self._keep:
                self._stored = {reply["id"]: whole}
        return reply

    def _output(self, request):
        output, suffix = [], ""
        for part in request.parts:
            match part:
                case Think(text):
                    summary = [{"type": "summary_text", "text": text}]
                    output.append({"type": "reasoning", "id": self._id("rs_"), "summary": summary})
                    suffix = "_with_" + output[-1]["id"].removeprefix("rs_")
                case Say(text):
                    content = [{"type": "output_text", "text": text, "annotations": []}]
                    item = {"type": "message", "id": self._id("msg_") + suffix, "status": "completed"}
                    output.append({**item, "role": "assistant", "content": content})
                case Call():
                    output.append(self._call(request, part, suffix))
                case Raw(value):
                    output.append(dict(value))
        for item, successor in zip(output, [*output[1:], {}], strict=False):
            if item["type"] == "reasoning":
                blob = f"fake.{successor.get('id', '')}.{digest(item['summary'])}.{item.get('id')}"
                item.setdefault("encrypted_content", blob)
                if not successor:
                    self._interrupted |= {item.get("id"), item["encrypted_content"]}
        return output

    def _call(self, request, part, suffix):
        namespace, tool = declared(request, part.name)
        item = {"status": "completed", "call_id": part.id or self._id("call_"), "name": tool["name"]}
        item |= {"namespace": namespace} if namespace else {}
        item |= {"async": True} if tool.get("async") else {}
        if tool.get("type") == "custom":
            return {"type": "custom_tool_call", "id": self._id("ctc_") + suffix, **item, **part.arguments}
        return {
            "type": "function_call",
            "id": self._id("fc_") + suffix,
            **item,
            "arguments": json.dumps(part.arguments),
        }

    def events(self, reply, body):
        for number, (kind, fields) in enumerate(_events(reply)):
            yield sse({"type": f"response.{kind}", "sequence_number": number, **fields}, f"response.{kind}")


def _alone(state):
    return Rejected(f"Item '{state.reasoning}' of type 'reasoning' was provided without its required following item.")


def _check_parts(item, parts, index):
    allowed = _PARTS["assistant" if item.get("role") == "assistant" else "other"]
    for part in [] if isinstance(parts, str) else parts:
        if part["type"] not in allowed:
            raise Rejected(f"input[{index}]: Invalid value: '{part['type']}'. Supported values are: {allowed}.")


def _events(reply):
    opening = {**reply, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in enumerate(reply["output"]):
        empty = {"content": [], "summary": [], "arguments": "", "input": "", "encrypted_content": None}
        emptied = {key: value for key, value in empty.items() if key in item and item["type"] != "compaction"}
        yield "output_item.added", {"output_index": index, "item": {**item, **emptied}}
        for kind, fields in _item_events(item):
            yield kind, {"item_id": item.get("id"), "output_index": index, **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    yield reply["status"], {"response": reply}


def _item_events(item):
    if item["type"] in ("function_call", "custom_tool_call"):
        key = "arguments" if "arguments" in item else "input"
        yield from ((f"{item['type']}_{key}.delta", {"delta": each}) for each in pieces(item[key]))
        yield f"{item['type']}_{key}.done", {key: item[key], "name": item["name"]}
    elif item["type"] in ("message", "reasoning"):
        key, part_name, text_name = {
            "message": ("content", "content_part", "output_text"),
            "reasoning": ("summary", "reasoning_summary_part", "reasoning_summary_text"),
        }[item["type"]]
        for index, part in enumerate(item[key]):
            where, text = {f"{key}_index": index, "logprobs": []}, part.get("text", "")
            yield f"{part_name}.added", {**where, "part": {**part, "text": ""}}
            yield from ((f"{text_name}.delta", {**where, "delta": each}) for each in pieces(text))
            yield f"{text_name}.done", {**where, "text": text}
            yield f"{part_name}.done", {**where, "part": part}
