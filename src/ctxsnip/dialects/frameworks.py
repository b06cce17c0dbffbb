"""The forms in which agent frameworks' messages are logged. No framework is needed to read them."""

from collections.abc import Sequence

from msgspec.structs import replace

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Call, Facts, Head, Lifetime, Part
from ctxsnip.core.ids import digest
from ctxsnip.dialects import openai
from ctxsnip.dialects.chat import Chat
from ctxsnip.dialects.responses import Responses


class Framework(Chat):
    """A framework's message, described as a Chat message. What is sent is always a patched copy of the original.

    A message may also have `failed`, `summary`, `kept` (why no cut may take it) and `sealed` (it takes no text).
    """

    name = "framework"
    path = ""
    system_follows_user = True

    def read_head(self, fields: Json) -> Head:
        return replace(
            _head(fields),
            breakpoints=tuple(fields.get("breakpoints", ())),
            tail_breakpoint=fields.get("tail_breakpoint"),
        )

    @staticmethod
    def describe(message: Json) -> Facts:
        facts = Chat.describe(message)
        results = (
            tuple(replace(each, failed=True) for each in facts.results) if message.get("failed") else facts.results
        )
        fixed, summary = message.get("kept", facts.fixed), message.get("summary", facts.summary)
        return replace(facts, results=results, fixed=fixed, summary=summary)

    @staticmethod
    def parts(message: Json) -> list[Part]:
        parts = Chat.parts(message)
        return [replace(parts[0], failed=True), *parts[1:]] if message.get("failed") else parts

    def is_aside(self, message: Json) -> bool:
        return False

    def append_text(self, message: Json, text: str, *, results_only: bool = False) -> Json:
        return message if message.get("sealed") else super().append_text(message, text)

    def results(self, answers: Sequence[tuple[Call, Sequence[Part]]], *, failed: bool = False) -> list[Json]:
        pairs = zip(answers, super().results(answers), strict=True)
        return [message | {"name": call.name, "failed": failed} for (call, _), message in pairs]

    def with_breakpoint(self, message: Json, lifetime: Lifetime) -> Json:
        # A framework builds a reply's blocks itself, so there is none to put a breakpoint on.
        return message if message["role"] == "assistant" else super().with_breakpoint(message, lifetime)

    def with_head_breakpoints(self, fields: Json, head: Lifetime, tail: Lifetime) -> Json:
        """Return only which breakpoints rise to an hour: each framework has its own place for them."""
        rising = {"breakpoints": head == "1h" and "5m" in fields.get("breakpoints", ())}
        rising["tail_breakpoint"] = tail == "1h" and fields.get("tail_breakpoint") == "5m"
        return {name: "1h" for name, rises in rising.items() if rises}


class AgentItems(Responses):
    """Responses items as the OpenAI Agents SDK keeps them, where a reasoning item may hold Claude's signed thinking."""

    name = "agent-items"
    path = ""

    def read_head(self, fields: Json) -> Head:
        return _head(fields)

    @staticmethod
    def describe(message: Json) -> Facts:
        facts, origin = Responses.describe(message), message.get("provider_data") or {}
        model = str(origin.get("model")).lower()
        signed = origin.get("thinking_blocks") or message.get("encrypted_content")
        if facts.silent and signed and ("claude" in model or "anthropic" in model):
            return replace(facts, tokens=0, thinking=digest(signed), thinking_tokens=facts.tokens)
        return facts

    def without_thinking(self, message: Json) -> Json:
        """The SDK sends Claude nothing for an empty item."""
        origin = {"model": message["provider_data"]["model"]}
        return {"type": "reasoning", "id": message.get("id"), "summary": [], "provider_data": origin}


def _head(fields: Json) -> Head:
    """The framework declares our tools, so thinking that was made without ctxsnip is bound to other ones."""
    head = openai.read_head(fields, fields.get("max_tokens"), fields.get("server_state", ""))
    return replace(head, added_tools=bool(head.tools), manual_thinking=fields.get("manual_thinking", False))
