"""A model of the provider's cache, for requests that are never sent."""

from collections.abc import Mapping

from ctxsnip.core.cost import SECONDS, Model
from ctxsnip.core.facts import Lifetime, Usage


class Cache:
    """A provider's cache for one line of requests, where none is there to ask. Places are counts of tokens."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[float, int]] = {}

    def use(self, model: Model, prompt: int, shared: int, breakpoints: Mapping[int, Lifetime], now: float) -> Usage:
        """Return what a request would use, whose first `shared` tokens are those of the request before."""
        before = self._entries
        self._entries = {at: entry for at, entry in before.items() if at <= shared and entry[0] >= now}
        if model.cache == "breakpoints":
            return self._at_breakpoints(prompt, breakpoints, now)
        warm = any(expiry >= now for expiry, _ in before.values())
        read = shared if warm and model.cache == "anywhere" else max(self._entries, default=0)
        self._entries = {prompt: (now + model.life, model.life)}
        if model.write > model.input:
            return Usage(read=read, written=prompt - read, written_hour=0)
        return Usage(fresh=prompt - read, read=read)

    def outlast(self, now: float) -> None:
        """The real cache has been seen to last until now."""
        self._entries = {at: (max(expiry, now), life) for at, (expiry, life) in self._entries.items()}

    def _at_breakpoints(self, prompt: int, breakpoints: Mapping[int, Lifetime], now: float) -> Usage:
        last = max(breakpoints, default=0)
        hour = max((at for at, lifetime in breakpoints.items() if lifetime == "1h"), default=0)
        # A five-minute entry is of no use before a one-hour breakpoint that has to be written.
        usable = (at for at, (_, life) in self._entries.items() if at <= last and (at >= hour or life == SECONDS["1h"]))
        read = max(usable, default=0)
        life = self._entries[read][1] if read else 0
        for at, lifetime in breakpoints.items():
            kept = SECONDS[lifetime] if at > read else min(life, SECONDS[lifetime])
            self._entries[at] = (now + kept, kept)
        if read:
            self._entries[read] = (now + life, life)
        return Usage(prompt - last, read, last - read, max(0, hour - read))
