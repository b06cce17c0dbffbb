"""What a message format must be able to do. A dialect describes and patches; it decides nothing.

Every patch returns a copy and leaves unknown fields, and the order of keys, alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Call, Facts, Head, Lifetime, Part, Reply

Refusal = Literal["too_long", "thinking", "markers", "other"]


class StreamReader(ABC):
    """Gathers a streamed response from its events."""

    # True from the event that ends the response.
    done = False

    @abstractmethod
    def feed(self, event: Json) -> list[Part]:
        """Take one event, and return the calls that it completes."""

    @abstractmethod
    def reply(self) -> Reply: ...


class Dialect(ABC):
    name: str
    # The provider's own address, without /v1, the path of a turn, and those that take a history for an errand.
    provider: str
    turn_path: str
    aside_paths: tuple[str, ...] = ()
    # The field that holds the history, and those that `read_head` reads.
    history_field: str
    head_fields: tuple[str, ...]
    # A system message must come after the user content of its turn.
    system_follows_user = False
    # Servers may insist that user and assistant take turns. Added text then joins the message before it, and a
    # reply in words goes only with its prompt.
    alternates = False
    # How many cache markers a request may hold.
    marker_slots = 0

    # Describing

    @abstractmethod
    def read_head(self, fields: Json) -> Head: ...

    @abstractmethod
    def describe(self, message: Json) -> Facts:
        """An unknown kind of message is `fixed`. One that is malformed may raise any ordinary error."""

    @abstractmethod
    def parts(self, message: Json) -> list[Part]: ...

    @abstractmethod
    def is_aside(self, message: Json) -> bool:
        """Whether a request with this among its last messages is a client's own errand, such as a compaction."""

    def history(self, value: Any) -> Sequence[Any]:
        """Return the value of `history_field` as a list of messages."""
        return list(value)

    # Patching

    @abstractmethod
    def append_text(self, message: Json, text: str, *, results_only: bool = False) -> Json:
        """Make a user-side message end in this text, or return it as it is where the provider forbids that."""

    @abstractmethod
    def residue(self, message: Json, *, keep_typed: bool) -> Json | None:
        """Return what outlives a removed user-side message: instructions beside its results, and maybe typed text."""

    @abstractmethod
    def clear(self, message: Json, texts: Mapping[str, str]) -> Json:
        """Replace the results of these calls by these texts, keeping any instructions that ride in them."""

    @abstractmethod
    def note(self, text: str) -> Json:
        """Return a user message with this text."""

    @abstractmethod
    def results(self, answers: Sequence[tuple[Call, Sequence[Part]]], *, failed: bool = False) -> list[Json]:
        """Return the messages that answer these calls, each with text and media parts."""

    def result(self, call: Call, parts: Sequence[Part]) -> Json:
        """Return one call's result, in the form in which an agent loop collects them."""
        return self.results([(call, parts)])[0]

    def read_call(self, call: Json) -> Part:
        """Read one call, in the form in which an agent loop meets it in a response."""
        return self.parts(call)[0]

    @abstractmethod
    def declare(self, fields: Json, tools: Sequence[Json]) -> Json:
        """Return the fields that change when tools (name, description, input_schema) are added."""

    def without_thinking(self, message: Json) -> Json:
        """Needed only where `describe` reports signed thinking. Never leaves the message empty."""
        return message

    def marked(self, message: Json, lifetime: Lifetime) -> Json:
        """Raise the message's cache markers to this lifetime, or add one at its end if it has none."""
        return message

    def unmarked(self, message: Json) -> Json:
        return message

    def head_marked(self, fields: Json, head: Lifetime, tail: Lifetime) -> Json:
        """Return the fields that change when their cache markers are raised to these lifetimes."""
        return {}

    # Responses and errors

    @abstractmethod
    def read_reply(self, body: Json) -> Reply: ...

    @abstractmethod
    def stream(self) -> StreamReader: ...

    @abstractmethod
    def refusal(self, status: int, text: str) -> Refusal | None:
        """Say why the provider refused a request, or None where the request's content is not the cause."""

    @abstractmethod
    def error(self, status: int, message: str) -> Json:
        """Return an error body in the provider's own format."""
