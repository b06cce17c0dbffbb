"""A simulated prefix cache. Prefixes are chains of `End`s, so that a longer request shares the shorter one's."""

from dataclasses import dataclass
from typing import NamedTuple

SECONDS = {"5m": 300, "10m": 600, "30m": 1800, "1h": 3600, "12h": 43200, "24h": 86400}
WRITE_PRICE = {"5m": 1.25, "30m": 1.25, "1h": 2.0, "12h": 2.5}
LOOKBACK = 20


class Clock:
    """A clock that moves only when told to. Give it to a fake as `clock=`."""

    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class End(NamedTuple):
    """The prompt up to the end of one block."""

    key: int = 0
    tokens: int = 0
    position: int = 0
    before: "End | None" = None

    def then(self, identity, tokens, step=1):
        return End(hash((self.key, identity)), self.tokens + tokens, self.position + step, self)

    def back(self, positions):
        end = self
        while end is not None and self.position - end.position < positions:
            yield end
            end = end.before


@dataclass
class Usage:
    """What one request used, in no dialect. `prompt` includes what was read and written."""

    prompt: int = 0
    read: int = 0
    writes: tuple = ()  # (lifetime, tokens)
    output: int = 0

    @property
    def written(self):
        return sum(tokens for _, tokens in self.writes)

    def cost(self, read_price=0.1, output_price=5.0):
        """In units of one fresh input token."""
        writing = sum(WRITE_PRICE[ttl] * tokens for ttl, tokens in self.writes)
        return self.prompt - self.read - self.written + read_price * self.read + writing + output_price * self.output


class Cache:
    def __init__(self, clock, minimum):
        self._clock = clock
        self._minimum = minimum
        self._entries = {}

    def _alive(self, end):
        expires, ttl = self._entries.get(end.key, (None, None))
        return ttl if ttl and expires >= self._clock() else None

    def _store(self, end, ttl):
        self._entries[end.key] = (self._clock() + SECONDS[ttl], ttl)

    def at_marks(self, last, marks, lookback=LOOKBACK):
        """Entries are written only at marks, given as (end, lifetime), and each mark looks a short way back."""
        marks = [(end, ttl) for end, ttl in marks if end.tokens >= self._minimum]
        hour = max((end.tokens for end, ttl in marks if ttl == "1h"), default=0)
        hit = End()
        for mark, _ in marks:
            for end in mark.back(lookback):
                found = self._alive(end)
                # A five-minute entry is of no use before a one-hour mark that has to be written.
                if found and end.tokens > hit.tokens and (found != "5m" or end.tokens >= hour):
                    hit = end
        found = self._alive(hit)
        if found:
            self._store(hit, found)
        writes, paid = [], hit.tokens
        for end, ttl in marks:
            if end.tokens > paid:
                writes.append((ttl, end.tokens - paid))
                paid = end.tokens
                self._store(end, ttl)
            else:
                self._store(end, self._alive(end) or min(ttl, found or ttl, key=SECONDS.get))
        return Usage(last.tokens, hit.tokens, tuple(writes))

    def everywhere(self, last, ttl, step=128):
        """Every prefix is kept at no charge, and read in whole steps."""
        end = last
        while end is not None and not self._alive(end):
            self._store(end, ttl)
            end = end.before
        read = end.tokens // step * step if end is not None and end.tokens >= self._minimum else 0
        # Renewing the whole chain on every request would be quadratic, so it is renewed as it ages.
        while end is not None and self._entries.get(end.key, (0,))[0] < self._clock() + SECONDS[ttl] - 10:
            self._store(end, ttl)
            end = end.before
        return Usage(last.tokens, read)
