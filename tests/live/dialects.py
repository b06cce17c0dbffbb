"""Each dialect as `llama-server` speaks it: how the relay words a reply, and how the client reads one.

A scripted call has the form that the server gives its own, omissions included. A streamed `tool_use` opens with no
`input`. A `function_call` has no `id`, and its events have no `output_index`.
"""

import json
from typing import NamedTuple


class Call(NamedTuple):
    id: str
    name: str
    arguments: dict


class Usage(NamedTuple):
    prompt: int
    cached: int


class Messages:
    path, history, limit = "/v1/messages", "messages", "max_tokens"

    def head(self, system, tools, stream):
        declared = [{"name": name, "description": text, "input_schema": schema} for name, text, schema in tools]
        return {"system": system, "tools": declared}, []

    def result(self, call, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": text}]}

    def said(self, reply):
        block = {"type": "text", "text": reply}
        if isinstance(reply, Call):
            block = {"type": "tool_use", "id": reply.id, "name": reply.name, "input": reply.arguments}
        return {"role": "assistant", "content": [block]}

    def _stop(self, reply):
        return {"stop_reason": "tool_use" if isinstance(reply, Call) else "end_turn"}

    def reworded(self, response, reply):
        return response | self.said(reply) | self._stop(reply)

    def reworded_events(self, events, reply):
        opening, *_, ending, last = events
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
        if isinstance(reply, Call):
            block = {"type": "tool_use", "id": reply.id, "name": reply.name}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
        return [
            opening,
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            ending | {"delta": ending["delta"] | self._stop(reply)},
            last,
        ]

    def joined(self, events):
        opening, start, middle, *_ = events
        block, delta = start["content_block"], middle["delta"]
        filled = {"text": delta["text"]} if "text" in delta else {"input": json.loads(delta["partial_json"])}
        return opening["message"] | {"content": [block | filled]}

    def read(self, response):
        """Return the message for the history, and the usage. Here alone, cached tokens are no part of the input."""
        fresh, cached = response["usage"]["input_tokens"], response["usage"]["cache_read_input_tokens"]
        return {"role": "assistant", "content": response["content"]}, Usage(fresh + cached, cached)


class Responses:
    path, history, limit = "/v1/responses", "input", "max_output_tokens"

    def head(self, system, tools, stream):
        declared = [{"type": "function", **_function(*tool)} for tool in tools]
        return {"instructions": system, "tools": declared, "store": False}, []

    def result(self, call, text):
        return {"type": "function_call_output", "call_id": call.id, "output": text}

    def said(self, reply):
        if isinstance(reply, Call):
            made = {"call_id": reply.id, "name": reply.name, "arguments": json.dumps(reply.arguments)}
            return {"type": "function_call", "status": "completed", **made}
        part = {"type": "output_text", "annotations": [], "logprobs": [], "text": reply}
        return {"type": "message", "status": "completed", "role": "assistant", "content": [part]}

    def reworded(self, response, reply):
        named = {} if isinstance(reply, Call) else {"id": response["output"][0]["id"]}
        return response | {"output": [self.said(reply) | named]}

    def reworded_events(self, events, reply):
        created, begun, *_, completed = events
        response = self.reworded(completed["response"], reply)
        (item,) = response["output"]
        if isinstance(reply, Call):
            empty, delta = {"arguments": ""}, {"item_id": reply.id, "delta": item["arguments"]}
            middle = [{"type": "response.function_call_arguments.delta", **delta}]
        else:
            empty, about = {"content": []}, {"item_id": item["id"]}
            middle = [
                {"type": "response.content_part.added", **about, "part": {"type": "output_text", "text": ""}},
                {"type": "response.output_text.delta", **about, "delta": reply},
                {"type": "response.output_text.done", **about, "text": reply},
                {"type": "response.content_part.done", **about, "part": item["content"][0]},
            ]
        return [
            created,
            begun,
            {"type": "response.output_item.added", "item": item | empty | {"status": "in_progress"}},
            *middle,
            {"type": "response.output_item.done", "item": item},
            completed | {"response": response},
        ]

    def joined(self, events):
        return events[-1]["response"]

    def read(self, response):
        (item,), usage = response["output"], response["usage"]
        return item, Usage(usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"])


class Chat:
    path, history, limit = "/v1/chat/completions", "messages", "max_tokens"

    def head(self, system, tools, stream):
        fields = {"tools": [{"type": "function", "function": _function(*tool)} for tool in tools]}
        if stream:
            fields["stream_options"] = {"include_usage": True}
        return fields, [{"role": "system", "content": system}]

    def result(self, call, text):
        return {"role": "tool", "tool_call_id": call.id, "content": text}

    def said(self, reply):
        if not isinstance(reply, Call):
            return {"role": "assistant", "content": reply}
        made = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        calls = [{"type": "function", "function": made, "id": reply.id}]
        return {"role": "assistant", "content": "", "tool_calls": calls}

    def _stop(self, reply):
        return "tool_calls" if isinstance(reply, Call) else "stop"

    def reworded(self, response, reply):
        return response | {"choices": [{"finish_reason": self._stop(reply), "index": 0, "message": self.said(reply)}]}

    def reworded_events(self, events, reply):
        opening, *_, ending, usage = events
        delta = {"content": reply}
        if isinstance(reply, Call):
            delta = {"tool_calls": [{"index": 0, **self.said(reply)["tool_calls"][0]}]}
        return [
            opening,
            opening | {"choices": [{"finish_reason": None, "index": 0, "delta": delta}]},
            ending | {"choices": [{"finish_reason": self._stop(reply), "index": 0, "delta": {}}]},
            usage,
        ]

    def joined(self, events):
        message = {"role": "assistant", "content": ""} | events[1]["choices"][0]["delta"]
        for call in message.get("tool_calls", ()):
            del call["index"]
        return events[-1] | {"choices": [{"message": message}]}

    def read(self, response):
        usage = response["usage"]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        return response["choices"][0]["message"], Usage(usage["prompt_tokens"], cached)


def _function(name, text, schema):
    return {"name": name, "description": text, "parameters": schema}
