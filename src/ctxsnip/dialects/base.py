"""What a message format must be able to do. A dialect describes and patches; it decides nothing.

Every patch returns a copy and leaves unknown fields, and the order of keys, alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any

from ctxsnip.core.codec import Json, dumps
from ctxsnip.core.facts import BYTES_PER_TOKEN, MALFORMED, Call, ChangedLines, Facts, Head, Lifetime, Part, Reply
from ctxsnip.core.options import is_number
from ctxsnip.dialects import authors
from ctxsnip.dialects.breakpoints import blocks


class Merger(ABC):
    """Makes several responses look like one, less the hidden calls. Each is a *leg* of the one that the client gets.

    The merged response has the last leg's input usage, which is the context's size, and the output of all.
    `as_billed`, it has the input of all too, as a provider's own response has after a tool of the provider's.
    """

    def __init__(self, hidden: Container[str], *, as_billed: bool = False) -> None:
        self._hidden, self._as_billed = hidden, as_billed
        # From a block's position in this leg to its position for the client, or None if it is hidden.
        self._positions: dict[Hashable, int | None] = {}
        self._shown = 0
        # The client has had a stream's opening, and this is still the leg that it came from.
        self._opened, self._first_leg = False, True
        # The events that end a leg, held back until it is known to be the last.
        self._ending: list[Json] = []
        self._earlier_usage: list[Json] = []

    def _position(self, index: Hashable, name: str | None) -> int | None:
        if index not in self._positions:
            self._positions[index] = None if name in self._hidden else self._shown
            self._shown += name not in self._hidden
        return self._positions[index]

    def _opens(self) -> bool:
        """Say whether an event that opens a stream is relayed. The client gets one opening."""
        self._opened = True
        return self._first_leg

    def next_leg(self, unseen: Sequence[Json] = ()) -> None:
        """`unseen` are the events of the last leg that were not fed, because the client must get none of them."""
        self._earlier_usage += [usage for event in (*self._ending, *unseen) if (usage := self._usage_in(event))][-1:]
        self._positions, self._ending, self._first_leg = {}, [], not self._opened

    def pass_over(self, legs: Sequence[Json]) -> None:
        """Count the output of whole responses of which the client gets nothing."""
        self._earlier_usage += [leg.get("usage") or {} for leg in legs]

    def _usage_of(self, legs: Sequence[Json], *names: str) -> Json | None:
        self.pass_over(legs[:-1])
        return self._summed(legs[-1].get("usage"), *names)

    def _summed(self, last: Json | None, *names: str) -> Json | None:
        """Return the last usage, with the earlier ones' output added under these names and to any total."""
        if not last:
            return last
        usage = dict(last)
        for other in self._earlier_usage:
            added = other if self._as_billed else names
            # A leg that used no server tool does not mention any.
            usage |= {name: _added(usage.get(name), other[name]) for name in added if other.get(name) is not None}
            if "total_tokens" in usage and not self._as_billed:
                usage["total_tokens"] = _added(usage["total_tokens"], other.get(names[0]))
        return usage

    @abstractmethod
    def _usage_in(self, event: Json) -> Json | None: ...

    @abstractmethod
    def feed(self, event: Json) -> list[Json]:
        """Return the events to relay now."""

    @abstractmethod
    def end(self) -> list[Json]:
        """Return the events that end the merged stream."""

    @abstractmethod
    def whole(self, legs: Sequence[Json]) -> Json:
        """Merge responses that were not streamed."""

    @abstractmethod
    def failure(self, error: Json) -> Json:
        """Return the event that reports an error body in mid-stream."""


def _added(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _added(one.get(key), other.get(key)) for key in one | other}
    if one is None:
        return other
    return one + other if is_number(one) and is_number(other) else one


def weighed(name: object, tool: Json) -> tuple[str, int]:
    """Return an entry of `Head.declared`. A tool with no name goes by its type."""
    return str(name or tool.get("type", "")), len(dumps(tool)) // BYTES_PER_TOKEN


class StreamReader(ABC):
    """Gathers a streamed response from its events."""

    # True from the event that ends the response.
    done = False

    @abstractmethod
    def feed(self, event: Json) -> list[Part]:
        """Take one event, and return the calls that it completes."""

    def end(self) -> list[Part]:
        """The stream has ended in good order, but no event said so. Return the calls that this completes."""
        return []

    @abstractmethod
    def is_opening(self, event: Json) -> bool:
        """Whether an event only announces the response, so that a refusal may still follow."""

    @abstractmethod
    def reply(self) -> Reply: ...


class Dialect(ABC):
    name: str
    # The provider's own address, without /v1, the path of a request, and those that take a history for an aside.
    provider: str
    path: str
    aside_paths: tuple[str, ...] = ()
    # The field that holds the history, and those that `read_head` reads.
    history_field: str
    head_fields: tuple[str, ...]
    # A system message must come after the user content beside it.
    system_follows_user = False
    # Servers may insist that user and assistant take turns. Added text then joins the message before it, and a
    # reply in words goes only with its prompt.
    alternates = False
    # The provider compacts in a request of its own, whose reply then stands for the history.
    compacts_apart = False
    # How many breakpoints a request may hold.
    breakpoint_slots = 0
    # An unknown kind of message is `fixed`. One that is malformed may raise any ordinary error.
    describe: Callable[[Json], Facts]
    parts: Callable[[Json], list[Part]]
    # For a whole response, for a streamed one, and for several that must look like one.
    read_reply: Callable[[Json], Reply]
    stream: type[StreamReader]
    merger: type[Merger]

    # Describing

    @abstractmethod
    def read_head(self, fields: Json) -> Head: ...

    def any_parts(self, message: Json) -> list[Part]:
        """As `parts`, for a logged message that may not be in the format."""
        try:
            return self.parts(message)
        except MALFORMED:
            return [Part("other", dumps(message).decode())]

    def is_aside(self, message: Json) -> bool:
        """Whether a request with this among its last messages is an aside, such as a compaction."""
        return message.get("role") == "user" and authors.is_aside(blocks(message.get("content")))

    def history(self, value: Any) -> Sequence[Any]:
        """Return the value of `history_field` as a list of messages."""
        return list(value)

    # Patching

    @abstractmethod
    def append_text(self, message: Json, text: str, *, results_only: bool = False) -> Json:
        """Make a user-side message end in this text, or return it as it is where the provider forbids that."""

    def append_to_result(self, message: Json, text: str) -> Json:
        """Make the last result of a message that `takes_notes` end in this text."""
        return self.append_text(message, text)

    @abstractmethod
    def residue(self, message: Json, *, keep_typed: bool) -> Json | None:
        """Return what outlives a removed user-side message: instructions beside its results, and maybe typed text."""

    @abstractmethod
    def clear(self, message: Json, texts: Mapping[str, str]) -> Json:
        """Replace the results of these calls, or OUTPUT, by these texts, keeping any instructions that ride in them."""

    def changed_lines(self, message: Json) -> list[ChangedLines]:
        """Return what `clear` takes under the id CHANGED_LINES."""
        return []

    @abstractmethod
    def note(self, text: str) -> Json:
        """Return a user message with this text."""

    def reply(self, text: str, beside: Json) -> Json:
        """Return an assistant message with this text, in the manner of one that the model wrote."""
        return {"role": "assistant", "content": text}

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

    def with_breakpoint(self, message: Json, lifetime: Lifetime) -> Json:
        """Raise the message's breakpoints to this lifetime, or add one at its end if it has none."""
        return message

    def without_breakpoints(self, message: Json) -> Json:
        return message

    def with_head_breakpoints(self, fields: Json, head: Lifetime, tail: Lifetime) -> Json:
        """Return the fields that change when their breakpoints are raised to these lifetimes."""
        return {}

    # Errors

    @abstractmethod
    def error(self, status: int, message: str) -> Json:
        """Return an error body in the provider's own format."""
