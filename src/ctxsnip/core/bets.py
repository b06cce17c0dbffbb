"""Reported usage governs: each predicted cache read is held against the reported one, and a bet that fails stops."""

from msgspec import Struct
from msgspec.structs import replace

# A read of fewer tokens of the messages than this tells nothing: providers round, and have a minimum.
TELLING = 4000
# A bet that has failed rests for this many requests, and this many times longer after each further failure.
_REST, _LONGER = 40, 4
# After this many misses in a row our breakpoints are withdrawn, and after this many the cache is taken to be of no use.
_SUSPECT, _USELESS = 2, 4


class Forecast(Struct, frozen=True, kw_only=True):
    """What was known of the cache when a request left."""

    # The estimated tokens of the messages that it should read, by the provider's rules.
    read: int = 0
    # When other requests left since the last response: asides, and those that were refused or interrupted.
    others: tuple[float, ...] = ()


class Outcome(Struct, frozen=True, kw_only=True):
    """What the report showed of a request that went on from the one before."""

    # Whether it read at least half of the messages that it should have; None where it should have read too few to tell.
    hit: bool | None
    cut: bool
    # It had breakpoints of ours, and only our one-hour lifetime could have kept the cache.
    marked: bool
    by_the_hour: bool
    # The seconds since the last request, where that is longer than the cache should last, and whether it had lasted.
    overdue: float
    lasted: bool


class Bet(Struct, frozen=True, omit_defaults=True):
    failures: int = 0
    # The requests for which it still rests.
    rests: int = 0

    def after(self, won: bool | None) -> "Bet":
        if won is None or (self.rests and not won):
            return replace(self, rests=self.rests - 1) if self.rests else self
        return Bet() if won else Bet(self.failures + 1, _REST * _LONGER**self.failures)


class Bets(Struct, frozen=True, omit_defaults=True, kw_only=True):
    # That our breakpoints do no harm, that a cut reads what lies before it, and that the one-hour cache is read.
    breakpoints: Bet = Bet()
    prefix: Bet = Bet()
    hour: Bet = Bet()
    # The requests in a row that changed nothing and missed even so.
    misses: int = 0
    # The longest pause, in seconds, that the cache has outlasted though it should not have.
    outlasts: int = 0

    @property
    def is_useless(self) -> bool:
        return self.misses >= _USELESS

    def after(self, seen: Outcome | None) -> "Bets":
        harmless = prefix = hour = None
        misses, outlasts = self.misses, self.outlasts
        if seen and seen.overdue:
            if seen.lasted:
                outlasts = max(outlasts, round(seen.overdue))
            elif seen.hit is False:
                outlasts = 0
        elif seen and seen.hit is not None:
            if seen.cut:
                prefix = seen.hit
            elif seen.by_the_hour:
                hour = seen.hit
            else:
                misses = 0 if seen.hit else misses + 1
                harmless = False if seen.marked and misses >= _SUSPECT else None
        return Bets(
            breakpoints=self.breakpoints.after(harmless),
            prefix=self.prefix.after(prefix),
            hour=self.hour.after(hour),
            misses=misses,
            outlasts=outlasts,
        )
