"""A fake Chat Completions API, with the extra rules of some compatible servers."""

import json
from dataclasses import dataclass

from tests.fakes.errors import THINKING_UNBOUND
from tests.fakes.openai import OpenAIStyle, Prompt
from tests.fakes.provider import Rejected, checks_binding, declared, digest, pieces, sse
from tests.fakes.reading import plain
from tests.fakes.script import Call, Raw, Say, Stop, Think, first

_ALTERNATE = "After the optional system message, conversation roles must alternate user/assistant/user/assistant/..."


@dataclass
class _State(Prompt):
    role: str = ""
    binds: bool = True
    counted: str = "assistant"  # the latest role that alternation counts
    waiting: frozenset = frozenset()
    binding: str = ""
    unsigned: str = ""  # a call without its thought signature, since the last user message


class Chat(OpenAIStyle):
    """deepseek: with tools, every assistant message needs its `reasoning_content`.

    gemini: after the last user message, each step's first call needs its thought signature.
    claude: Claude behind a gateway, whose signed `reasoning_details` bind all that came before them.
    alternation: "gemma" counts every message, a run of results as one user turn; "mistral" skips calls and results.
    """

    path = "/v1/chat/completions"
    overflow = "chat"

    def __init__(self, script=(), *, deepseek=False, gemini=False, claude=False, alternation=None, **options):
        super().__init__(script, **options)
        self._deepseek, self._gemini, self._claude, self._alternation = deepseek, gemini, claude, alternation

    def _check(self, request):
        body = request.body
        if not body["messages"]:
            raise Rejected("Invalid 'messages': empty array.")
        if body.get("stream_options") and not body.get("stream"):
            raise Rejected("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
        state = self._walk(request, self._head_of(body), body["messages"])
        _all_answered(state)
        if state.unsigned:
            raise Rejected(f"Function call `{state.unsigned}` is missing a thought_signature.")
        if self._alternation and state.role not in ("user", "tool"):
            raise Rejected(f"Expected last role User or Tool but got {state.role}")
        self._check_cache(state, body)
        return state

    def _start(self, head):
        return _State(
            end=self._first_end(head), binding=digest(plain(head["tools"])), binds=checks_binding(head["model"])
        )

    def _step(self, state, message, index):
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
        if role not in ("system", "developer", "user", "assistant", "tool", "function"):
            raise Rejected(f"messages[{index}].role: Invalid value: {role!r}.")
        if calls == [] or content == [] or (content is None and not (calls or message.get("function_call"))):
            raise Rejected(f"messages[{index}]: expected content, or at least one tool call.")
        for part in content if isinstance(content, list) else []:
            if part["type"] not in (("text",) if role == "tool" else ("text", "image_url", "input_audio", "file")):
                raise Rejected(f"messages[{index}].content: Invalid value: {part['type']!r}.")
        if role == "tool":
            if message["tool_call_id"] not in state.waiting:
                raise Rejected("Messages with role 'tool' must be a response to a preceding message with 'tool_calls'.")
            state.waiting -= {message["tool_call_id"]}
        else:
            _all_answered(state)
            state.waiting = frozenset(each["id"] for each in calls or ())
        if self._deepseek and role == "assistant" and self._head["tools"] and "reasoning_content" not in message:
            raise Rejected("The `reasoning_content` in the thinking mode must be passed back to the API.")
        if role == "user":
            state.unsigned = ""
        elif (
            self._gemini and calls and not calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
        ):
            state.unsigned = calls[0]["function"]["name"]
        if self._alternation:
            self._alternate(state, role, calls, index)
        if self._claude:
            signed = message.get("reasoning_details", ()) if state.binds else ()
            if any(each["signature"].split(".")[0] != state.binding for each in signed):
                raise Rejected(f"messages.{index}.content.0: {THINKING_UNBOUND}")
            state.binding = digest(state.binding, plain({**message, "reasoning_details": None}))
        state.role = role
        self._append(state, message, role in ("user", "tool"), self._tokens(message))

    def _alternate(self, state, role, calls, index):
        if role in ("system", "developer"):
            if index:
                raise Rejected(_ALTERNATE)
        elif self._alternation == "mistral" and role == "user" and state.role == "tool":
            raise Rejected("Unexpected role 'user' after role 'tool'")
        elif not (role == "tool" or calls if self._alternation == "mistral" else role == state.role == "tool"):
            side = "assistant" if role == "assistant" else "user"
            if side == state.counted:
                raise Rejected(_ALTERNATE)
            state.counted = side

    def _reply(self, request, state):
        message, usage, stopped = self._message(request, state), request.usage, first(Stop, request.parts)
        usage.output = self._tokens(message)
        reason = stopped.reason if stopped else "tool_calls" if "tool_calls" in message else "stop"
        details = {"cached_tokens": usage.read, "cache_write_tokens": usage.written}
        hits = {"prompt_cache_hit_tokens": usage.read, "prompt_cache_miss_tokens": usage.prompt - usage.read}
        return {
            "id": self._id("chatcmpl-"),
            "object": "chat.completion",
            "created": 1_800_000_000,
            "model": request.body.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.output,
                "total_tokens": usage.prompt + usage.output,
                **(hits if self._deepseek else {"prompt_tokens_details": details}),
            },
        }

    def _message(self, request, state):
        message = {"role": "assistant", "content": None, **({"reasoning_content": ""} if self._deepseek else {})}
        for part in request.parts:
            match part:
                case Think(text) if self._deepseek:  # OpenAI and Gemini show no reasoning in this format
                    message["reasoning_content"] += text
                case Think(text) if self._claude:
                    detail = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, "text": text}
                    message["reasoning_details"] = [{**detail, "signature": self._id(state.binding + ".")}]
                case Say(text):
                    message["content"] = (message["content"] or "") + text
                case Call(name, arguments, call_id):
                    function = {"name": declared(request, name)[1]["name"], "arguments": json.dumps(arguments)}
                    made = {"id": call_id or self._id("call_"), "type": "function", "function": function}
                    if self._gemini and "tool_calls" not in message:
                        made["extra_content"] = {"google": {"thought_signature": self._id("fake.")}}
                    message.setdefault("tool_calls", []).append(made)
                case Raw(value):
                    message |= value
        return message

    def events(self, reply, body):
        head = {key: reply[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        (choice,) = reply["choices"]
        for delta in _deltas(choice["message"]):
            yield sse({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
        yield sse({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
        if (body.get("stream_options") or {}).get("include_usage"):
            yield sse({**head, "choices": [], "usage": reply["usage"]})
        yield b"data: [DONE]\n\n"


def _all_answered(state):
    if state.waiting:
        raise Rejected(
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            f"'tool_call_id'. These have none: {', '.join(sorted(state.waiting))}"
        )


def _deltas(message):
    texts = [key for key in ("reasoning_content", "content") if message.get(key)]
    yield {key: "" if key in texts else value for key, value in message.items() if key != "tool_calls"}
    for key in texts:
        yield from ({key: each} for each in pieces(message[key]))
    for index, made in enumerate(message.get("tool_calls", ())):
        function = made["function"]
        yield {"tool_calls": [{"index": index, **made, "function": {**function, "arguments": ""}}]}
        for each in pieces(function["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": each}}]}
