"""Tokens and money, with and without ctxsnip, in all and by local day, from the totals that responses carry."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

from ctxsnip.core.codec import Json
from ctxsnip.core.entries import Response, readable, seconds
from ctxsnip.core.totals import Totals as Totals, running as running, shares as shares
from ctxsnip.store.base import Store

# The subtype comes first in an event, so no message need be parsed, or even searched.
_RESPONSE, _WITHIN = b'"response"', 48


@dataclass(frozen=True, slots=True)
class Stats:
    conversations: int
    days: dict[date, Totals]
    output_tokens: Counter[date]

    @property
    def total(self) -> Totals:
        return sum(self.days.values(), Totals())

    def as_json(self) -> Json:
        days = [
            {"day": day.isoformat(), **totals.as_json(), "output_tokens": self.output_tokens[day]}
            for day, totals in self.days.items()
        ]
        total = self.total.as_json() | {"output_tokens": self.output_tokens.total()}
        return {"conversations": self.conversations, **total, "days": days}


def _responses(store: Store, key: str) -> Iterator[Response]:
    lines = (line for line in store.read(key) if line.find(_RESPONSE, 0, _WITHIN) > 0)
    return (entry for entry in readable(lines) if isinstance(entry, Response))


def gather(store: Store, keys: Iterable[str] | None, since: float, until: float) -> Stats:
    """Add up the responses from `since` to just before `until`: those of these logs, or of all."""
    days: dict[date, Totals] = defaultdict(Totals)
    active, output = set(), Counter[date]()
    for key in keys or [log.key for log in store.listing() if log.modified >= since]:
        for response, _, share in shares(_responses(store, key)):
            if share.requests and since <= (at := seconds(response.timestamp)) < until:
                day = date.fromtimestamp(at)
                days[day] += share
                output[day] += response.usage.output if response.usage else 0
                active.add(key)
    return Stats(len(active), dict(sorted(days.items())), output)
