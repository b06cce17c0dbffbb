"""Tokens and money, with and without ctxsnip, in all and by local day, from the totals that responses carry."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from ctxsnip.core.codec import Json
from ctxsnip.core.entries import readable, seconds
from ctxsnip.core.totals import Totals, shares
from ctxsnip.reports.overhead import LogReading, Overhead
from ctxsnip.store.base import Store


@dataclass(frozen=True, slots=True)
class Stats:
    conversations: int
    days: dict[date, Totals]
    output_tokens: Counter[date]
    overhead: Overhead

    @property
    def total(self) -> Totals:
        return sum(self.days.values(), Totals())

    def as_json(self) -> Json:
        days = [
            {"day": day.isoformat(), **totals.as_json(), "output_tokens": self.output_tokens[day]}
            for day, totals in self.days.items()
        ]
        total = self.total.as_json() | {"output_tokens": self.output_tokens.total()}
        return {"conversations": self.conversations, **total, "days": days, **self.overhead.as_json()}


def gather(store: Store, keys: Iterable[str] | None, since: float, until: float) -> Stats:
    """Add up the responses from `since` to just before `until`: those of these logs, or of all."""
    days: dict[date, Totals] = defaultdict(Totals)
    overhead = Overhead()
    active, output = set(), Counter[date]()
    for key in keys or [log.key for log in store.listing() if log.modified >= since]:
        log = LogReading(key)
        for response, tally, share in shares(log.responses(readable(store.read(key)))):
            if share.requests and since <= (at := seconds(response.timestamp)) < until:
                day = date.fromtimestamp(at)
                days[day] += share
                output[day] += response.usage.output if response.usage else 0
                active.add(key)
                overhead.add(log, response, tally, share)
        overhead.finish(log)
    return Stats(len(active), dict(sorted(days.items())), output, overhead)
