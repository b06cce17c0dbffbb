"""What the fakes of both OpenAI formats share: errors, and the caches of the providers that speak them."""

import re
from dataclasses import dataclass

from tests.fakes.anthropic_rules import check_marks
from tests.fakes.cache import LOOKBACK, End, Usage
from tests.fakes.provider import Provider, Rejected, digest
from tests.fakes.reading import plain

_NOT_READ = ("id", "status", "internal_chat_message_metadata_passthrough")


@dataclass
class Prompt:
    end: End | None = None
    latest: End | None = None  # the end of the last user message or tool output
    breakpoints: tuple = ()  # OpenAI's prompt_cache_breakpoint
    marks: tuple = ()  # OpenRouter's cache_control


def cache_of(model):
    """The kind of cache that a model has: `cache_control`, `breakpoints` or `automatic`."""
    if "claude" in model:
        return "cache_control"
    version = re.search(r"gpt-(\d+)(?:\.(\d+))?", model)
    return "breakpoints" if version and (int(version[1]), int(version[2] or 0)) >= (5, 6) else "automatic"


class OpenAIStyle(Provider):
    """cache: one of `cache_of`'s kinds, or "none"; by default it follows from the model's name."""

    def __init__(self, script=(), *, cache=None, foreign_signatures=False, **options):
        super().__init__(script, **options)
        self._cache_kind, self._foreign = cache, foreign_signatures

    def error(self, error):
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}

    def _kind(self, body):
        return self._cache_kind or cache_of(body.get("model") or "")

    def _head_of(self, body):
        return {key: body.get(key) for key in ("model", "tools", "instructions", "prompt_cache_key")}

    def _first_end(self, head):
        size = len(str(plain(head["tools"]) or "")) + len(head["instructions"] or "")
        return End(hash(digest(plain(head))), int(size / self._chars_per_token))

    def _append(self, state, message, is_input, tokens):
        identity = digest(plain({key: value for key, value in message.items() if key not in _NOT_READ}))
        state.end = state.end.then(identity, tokens, step=int(is_input))
        if is_input:
            state.latest = state.end
        parts = message.get("content") or message.get("output")
        for part in [*(parts if isinstance(parts, list) else []), *(message.get("tool_calls") or ()), message]:
            if mark := part.get("prompt_cache_breakpoint"):
                state.breakpoints += ((state.end, mark.get("ttl")),)
            if mark := part.get("cache_control"):
                state.marks += ((state.end, mark.get("ttl", "5m")),)
        return identity

    def _check_cache(self, state, body):
        kind = self._kind(body)
        if kind != "breakpoints" and (state.breakpoints or body.get("prompt_cache_options")):
            raise Rejected("prompt_cache_breakpoint is not supported on this model", code="invalid_parameter")
        if kind == "cache_control":
            if (top := body.get("cache_control")) and not (state.marks and state.marks[-1][0] is state.end):
                state.marks += ((state.end, top.get("ttl", "5m")),)
            check_marks(state.marks)

    def _use_cache(self, request, state):
        body = request.body
        match self._kind(body):
            case "cache_control":
                return self._cache.at_marks(state.end, state.marks)
            case "breakpoints":
                options = body.get("prompt_cache_options") or {}
                implicit = () if options.get("mode") == "explicit" or not state.latest else ((state.latest, None),)
                marks = [(end, ttl or options.get("ttl", "30m")) for end, ttl in state.breakpoints + implicit]
                return self._cache.at_marks(state.end, marks[-4:], LOOKBACK + 1)
            case "automatic":
                # The lifetimes that the usage recorded in Codex sessions shows.
                usual = "1h" if "gpt-5.5" in body.get("model", "") else "10m"
                return self._cache.everywhere(
                    state.end, "24h" if body.get("prompt_cache_retention") == "24h" else usual
                )
        return Usage(state.end.tokens)
