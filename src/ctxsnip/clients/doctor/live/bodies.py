"""Requests for the made-up conversation, with the settings of the user's client and none of its text."""

import re
from dataclasses import dataclass, replace

from ctxsnip.clients.doctor.live import story
from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Lifetime
from ctxsnip.core.tools import definitions
from ctxsnip.dialects.base import Dialect

# The most that one reply may have, in tokens, and the part of that for thinking that has a budget.
MOST_OUTPUT, _THINKING = 1500, 1024
# What bears on thinking, on the cache or on where a request goes. Nothing here raises the price of a token.
_COPIED = (
    "model", "stream", "stream_options", "thinking", "reasoning", "reasoning_effort", "include", "store",
    "prompt_cache_key", "provider", "usage", "enable_thinking", "chat_template_kwargs",
)  # fmt: skip
# OpenAI refuses `max_tokens` for these. Many other servers know no other name, and would write without a limit.
_OPENAIS_OWN = re.compile(r"(gpt-(?!oss)|o\d)")
_BUDGETED = {"type": "enabled", "budget_tokens": _THINKING}
_MESSAGES_WAYS: list[Json] = [{"thinking": {"type": "adaptive"}}, {"thinking": _BUDGETED}, {}]
_RESPONSES_WAYS: list[Json] = [{"store": False, "include": ["reasoning.encrypted_content"]}, {"store": False}, {}]


@dataclass(frozen=True)
class Form:
    """All of a request but its history."""

    dialect: Dialect
    fields: Json
    # Of the client's breakpoint at the end, if it sets one.
    lifetime: Lifetime | None

    def history(self, messages: list[Json]) -> list[Json]:
        """Return the history as the client would send it."""
        dialect = self.dialect
        last = dialect.with_breakpoint(messages[-1], self.lifetime) if self.lifetime else messages[-1]
        system = [{"role": "system", "content": story.SYSTEM}] if dialect.name == "chat" else []
        return [*system, *messages[:-1], last]


def like_the_client(dialect: Dialect, body: Json) -> Form:
    fields = {name: body[name] for name in _COPIED if name in body}
    if isinstance(thinking := fields.get("thinking"), dict):
        # `block_binding` has the provider drop bad thinking in silence, which would hide a broken belief.
        fields["thinking"] = {name: value for name, value in thinking.items() if name != "block_binding"}
        fields["thinking"] |= _BUDGETED if "budget_tokens" in thinking else {}
    if isinstance(reasoning := fields.get("reasoning"), dict):
        fields["reasoning"] = {name: reasoning[name] for name in ("effort", "summary", "context") if name in reasoning}
    if effort := (body.get("output_config") or {}).get("effort"):
        fields["output_config"] = {"effort": effort}
    fields |= dialect.declare({}, [story.READ, *definitions(prefixed=False)]) | {_limit(dialect, body): MOST_OUTPUT}
    fields |= {"anthropic": {"system": story.SYSTEM}, "responses": {"instructions": story.SYSTEM}}.get(dialect.name, {})
    asked = [each for one in dialect.history(body[dialect.history_field]) for each in dialect.describe(one).breakpoints]
    return Form(dialect, fields, dialect.read_head(body).tail_breakpoint or next(reversed(asked), None))


def like_a_program(dialect: Dialect, body: Json) -> list[Form]:
    """Nobody has said how the model thinks, so return each form that it may take, the likeliest first."""
    form = like_the_client(dialect, body)
    if dialect.name == "anthropic":
        return [Form(dialect, form.fields | way, "5m") for way in _MESSAGES_WAYS]
    if dialect.name == "responses":
        return [replace(form, fields=form.fields | way) for way in _RESPONSES_WAYS]
    return [form]


def _limit(dialect: Dialect, body: Json) -> str:
    if dialect.name != "chat":
        return "max_tokens" if dialect.name == "anthropic" else "max_output_tokens"
    usual = "max_completion_tokens" if _OPENAIS_OWN.match(str(body.get("model"))) else "max_tokens"
    return next((name for name in ("max_completion_tokens", "max_tokens") if body.get(name)), usual)
