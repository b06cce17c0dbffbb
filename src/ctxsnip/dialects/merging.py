"""Make several responses look like one, less the hidden calls. Each is a *leg* of the one that the client gets."""

from abc import ABC, abstractmethod
from collections.abc import Container, Hashable, Sequence
from typing import Any

from ctxsnip.core.codec import Json


class Merger(ABC):
    """The merged response has the last leg's input usage, which is the context's size, and the output of all."""

    def __init__(self, hidden: Container[str]) -> None:
        self._hidden = hidden
        # From a block's position in this leg to its position for the client, or None if it is hidden.
        self._positions: dict[Hashable, int | None] = {}
        self._shown = 0
        self._first_leg = True
        # The events that end a leg, held back until it is known to be the last.
        self._ending: list[Json] = []
        self._earlier_usage: list[Json] = []

    def _position(self, index: Hashable, name: str | None) -> int | None:
        if index not in self._positions:
            self._positions[index] = None if name in self._hidden else self._shown
            self._shown += name not in self._hidden
        return self._positions[index]

    def next_leg(self) -> None:
        self._earlier_usage += [usage for event in self._ending if (usage := self._usage_in(event))][-1:]
        self._positions, self._ending, self._first_leg = {}, [], False

    def pass_over(self, legs: Sequence[Json]) -> None:
        """Count the output of whole responses of which the client gets nothing."""
        self._earlier_usage += [leg.get("usage") or {} for leg in legs]

    def _usage_of(self, legs: Sequence[Json], *names: str) -> Json | None:
        self.pass_over(legs[:-1])
        return summed(legs[-1].get("usage"), self._earlier_usage, *names)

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


def summed(last: Json | None, earlier: Sequence[Json], *names: str) -> Json | None:
    """Return the last usage, with the earlier ones' output added under these names and to any total."""
    if not last:
        return last
    usage = dict(last)
    for other in earlier:
        usage |= {name: _added(usage[name], other.get(name)) for name in names if name in usage}
        if "total_tokens" in usage:
            usage["total_tokens"] = _added(usage["total_tokens"], other.get(names[0]))
    return usage


def _added(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _added(value, other.get(key)) for key, value in one.items()}
    return one + other if isinstance(one, int) and isinstance(other, int) else one
