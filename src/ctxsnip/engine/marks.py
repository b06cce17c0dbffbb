"""Apply a plan for cache markers within the provider's limits, whatever the plan says."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ctxsnip.core.codec import Payload, as_value, like
from ctxsnip.core.facts import Lifetime
from ctxsnip.engine.situation import Situation


@dataclass(frozen=True, slots=True)
class Plan:
    """Lifetimes are floors: the client's own are never shortened."""

    # For the client's markers on tools and system prompt, and for those on messages or at the end.
    head: Lifetime = "5m"
    tail: Lifetime = "5m"
    # Markers to add, by position in `layout.pieces`, the most useful first.
    added: Mapping[int, Lifetime] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Placed:
    head: Lifetime = "5m"
    tail: Lifetime = "5m"
    # Every marked message, the client's too, by position.
    lifetimes: Mapping[int, Lifetime] = field(default_factory=dict)
    # Those that must be patched.
    patched: tuple[int, ...] = ()


def place(situation: Situation, plan: Plan | None) -> Placed:
    layout, head = situation.layout, situation.head
    held = {index: layout.pieces[index].marks for index in layout.marked}
    lifetimes: dict[int, Lifetime] = {index: marks[0] for index, marks in held.items()}
    if plan is None:
        return Placed(lifetimes=lifetimes)
    free = situation.dialect.marker_slots - len(head.marks) - bool(head.tail_mark) - sum(map(len, held.values()))
    for index, lifetime in plan.added.items():
        # The provider marks the last message itself where there is an automatic marker.
        if index not in held and free > 0 and 0 <= index < len(layout.pieces) - bool(head.tail_mark):
            lifetimes[index] = lifetime
            free -= 1
    # A longer lifetime may not follow a shorter one, so walk backwards and raise.
    hour = head.tail_mark is not None and "1h" in (plan.tail, head.tail_mark)
    patched = []
    for index in sorted(lifetimes, reverse=True):
        wanted = (lifetimes[index], plan.added.get(index), plan.tail if index in held else None)
        hour = hour or "1h" in wanted
        lifetimes[index] = "1h" if hour else "5m"
        if index not in held or lifetimes[index] != held[index][0]:
            patched.append(index)
    return Placed("1h" if hour else plan.head, plan.tail, lifetimes, tuple(patched))


class Patcher:
    """Remembers the messages that it marked last time, so that a marker that stays put costs nothing."""

    def __init__(self) -> None:
        self._last: dict[tuple[int, Lifetime], tuple[Payload, Payload]] = {}

    def payloads(self, situation: Situation, placed: Placed) -> list[Payload]:
        payloads = list(situation.layout.payloads)
        last, self._last = self._last, {}
        for index in placed.patched:
            plain, key = payloads[index], (index, placed.lifetimes[index])
            if key not in last or last[key][0] is not plain:
                last[key] = plain, like(plain, situation.dialect.marked(as_value(plain), key[1]))
            self._last[key] = last[key]
            payloads[index] = last[key][1]
        return payloads
