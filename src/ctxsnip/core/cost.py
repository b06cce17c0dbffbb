"""The one model of cache and cost. The policy, `stats`, `replay` and shadow mode all count with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.codec import Json
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import Lifetime, Usage, token_scale

LONG_WINDOW = 1_000_000
SECONDS: dict[Lifetime, int] = {"5m": 300, "1h": 3600}
# A request that read this share of the one before found it in the cache.
_HIT = 0.9
# A client's compaction writes a summary of this many tokens, and goes on this far above its first prompt.
_SUMMARY, _AFTER_SUMMARY = 4500, 12_000
# The client compacted at about this share of the size that it was seen to reach, and never by itself below this.
_OVERSHOT, _LEAST_COMPACTED = 0.95, 30_000


@dataclass(frozen=True, slots=True)
class Model:
    """Prices are dollars a million tokens. The defaults make a rewrite dear and carrying cheap, so that cuts wait."""

    window: int = 200_000
    # The client's own window, where it is known to have one, and the size of prompt at which it compacts.
    client_window: int = 0
    compacts_at: int = 0
    input: float = 3.0
    output: float = 15.0
    read: float = 0.15
    write: float = 3.75
    write_hour: float = 6.0
    # Where a prefix can be read from: at "breakpoints", at the "end" of a recent request, or "anywhere".
    cache: Literal["breakpoints", "end", "anywhere"] = "breakpoints"
    # Seconds after which a cache that takes no breakpoints has surely lapsed.
    life: int = 3600
    # False where the prices are a guess.
    known: bool = False
    # Prompts above this many tokens are billed at these multiples, for input and for output.
    long_from: int = 0
    long_factors: tuple[float, float] = (1.0, 1.0)

    def write_price(self, lifetime: Lifetime | None) -> float:
        return self.write_hour if lifetime == "1h" else self.write

    def seconds(self, lifetime: Lifetime | None) -> int:
        return SECONDS[lifetime] if lifetime else self.life

    def cost(self, usage: Usage, lifetime: Lifetime | None = None) -> float:
        """Return dollars. `lifetime` prices the writes where the usage does not say which they had."""
        hour = usage.written_hour
        if hour is None:
            hour = usage.written if lifetime == "1h" else 0
        prompt = usage.fresh * self.input + usage.read * self.read
        prompt += hour * self.write_hour + (usage.written - hour) * self.write
        factors = self.long_factors if usage.prompt > self.long_from else (1.0, 1.0)
        return (prompt * factors[0] + usage.output * self.output * factors[1]) / 1e6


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


class Counted(Struct, frozen=True, kw_only=True):
    """What a tally must know of a request, besides its response's entry."""

    # The cache lifetime that was sent, and whether we changed what had been sent before.
    lifetime: Lifetime | None
    cut: bool
    # Of each call in the response, whether it is to our tools.
    ours: list[bool]
    # Estimates, for a response without usage.
    size: int
    output: int
    head: str
    head_tokens: int
    # Its history holds the response before, and the client has compacted since. With both, it kept the last round.
    follows: bool
    compacted: bool


class Tally(Struct, frozen=True, omit_defaults=True, rename="camel", kw_only=True):
    """A conversation's running totals. "Plain" is the same conversation without ctxsnip."""

    requests: int = 0
    # Prompt tokens.
    tokens: int = 0
    plain_tokens: int = 0
    # Dollars, output included. `cuts_cost` has our cuts but the client's own cache lifetime.
    cost: float = 0.0
    cuts_cost: float = 0.0
    plain_cost: float = 0.0
    # Requests that came with no usage, and those for a model with no known price.
    estimated: int = 0
    unpriced: int = 0
    # Gaps that the five-minute cache does not outlast and the one-hour cache does, less the signs that it would not.
    pauses: int = 0
    since_pause: int = 0
    # In shadow mode, what ctxsnip would have saved, in dollars and in prompt tokens.
    would_save: float = 0.0
    would_save_tokens: int = 0
    # Of the latest request: its time, sizes, and whether a cache took it.
    at: float = 0.0
    prompt: int = 0
    plain_prompt: int = 0
    whole_estimate: int = 0
    cached: bool = False
    extended: bool = False
    # The estimated tokens of our own calls and results in the history, and whether more are about to come.
    own_tokens: int = 0
    calls_us: bool = False
    # The client alone: its first prompt, what its compactions would have dropped, and how many it was spared.
    first_prompt: int = 0
    dropped: int = 0
    spared: int = 0
    # The size at which the client has been seen to compact by itself, with the latest request's model.
    compacted_at: int = 0
    # Of the latest request: its model and head, and whether its response called a tool.
    model: str = ""
    head: str = ""
    in_turn: bool = False

    @classmethod
    def of(cls, stored: Json) -> "Tally":
        return msgspec.convert(stored, cls)

    def stored(self) -> Json:
        return {name: round(v, 6) if isinstance(v, float) else v for name, v in msgspec.to_builtins(self).items()}

    def after(self, response: Response, model: Model, request: "Counted") -> "Tally":
        """Count one request. All that we caused is on our side: rewrites, tags, notices, tools, snips and recalls."""
        sent, cut, ours = request.lifetime, request.cut, request.ours
        gap = response.started_at - self.at
        lapsed = not self.requests or gap > model.seconds(response.lifetime)
        reported = response.usage if response.usage and response.usage.prompt else None
        usage = reported or self._guess(
            request.size, request.output, model, sent, warm=gap <= model.seconds(sent) and not cut
        )
        prompt = response.expected or usage.prompt
        growth = response.whole_estimate - self.whole_estimate
        own = self.own_tokens + (growth if self.calls_us else 0) if growth >= 0 else 0
        scale = token_scale(prompt, response.estimate)
        whole = max(0, prompt + round((response.whole_estimate - own - response.estimate) * scale))
        first = self.first_prompt or min(whole, round(request.head_tokens * scale) + _AFTER_SUMMARY // 4)
        dropped = 0 if request.compacted or self.dropped >= whole else self.dropped
        # Only cuts can have kept the client from compacting.
        summarising = 0.0
        if compacts := (
            whole > prompt and 0 < model.compacts_at < self.plain_prompt and not request.compacted and growth >= 0
        ):
            dropped = max(0, whole - round(growth * scale) - first - _AFTER_SUMMARY)
            asked = Usage(
                read=0 if lapsed else self.plain_prompt, fresh=self.plain_prompt if lapsed else 0, output=_SUMMARY
            )
            summarising = model.cost(asked)
        whole -= dropped

        extended = sent != response.lifetime
        outlived = lapsed and (extended or self.extended)
        read = (
            min(first, self.plain_prompt)
            if compacts
            else self._plain_read(usage, whole, cut and not lapsed and growth >= 0)
        )
        plain = _resized(usage, whole + usage.prompt - prompt, 0 if outlived or (compacts and lapsed) else read)
        if ours and all(ours):
            plain = replace(plain, read=0, output=0)
        cost = model.cost(usage, sent)
        cuts_only = _resized(usage, usage.prompt, 0 if outlived else usage.read)
        unchanged = not extended and plain == _resized(usage, usage.prompt, usage.read)
        return replace(
            self,
            requests=self.requests + 1,
            tokens=self.tokens + usage.prompt,
            plain_tokens=self.plain_tokens + plain.prompt,
            cost=self.cost + cost,
            cuts_cost=self.cuts_cost + (model.cost(cuts_only, response.lifetime) if extended or outlived else cost),
            plain_cost=self.plain_cost + summarising + (cost if unchanged else model.cost(plain, response.lifetime)),
            estimated=self.estimated + (reported is None),
            unpriced=self.unpriced + (not model.known),
            pauses=self._pauses(gap, usage, request),
            since_pause=0 if is_pause(gap) else self.since_pause + 1,
            at=response.started_at,
            prompt=prompt,
            plain_prompt=whole,
            whole_estimate=response.whole_estimate,
            cached=usage.read + usage.written > 0,
            extended=extended,
            own_tokens=own,
            calls_us=any(ours),
            first_prompt=first,
            dropped=dropped,
            spared=self.spared + compacts - request.compacted,
            compacted_at=self._compacted_at(request) if response.model == self.model else 0,
            model=response.model,
            head=request.head,
            in_turn=bool(ours),
        )

    def _compacted_at(self, request: "Counted") -> int:
        """A person asks for a compaction between turns, at any size. Only the client's own shows its window."""
        by_itself = request.compacted and (self.in_turn or request.follows) and self.prompt >= _LEAST_COMPACTED
        return round(_OVERSHOT * self.prompt) if by_itself else self.compacted_at

    def _pauses(self, gap: float, usage: Usage, request: "Counted") -> int:
        if not self.requests or not is_pause(gap):
            return max(0, self.pauses - (gap > SECONDS["1h"]))
        # Reported usage outranks our belief that the longer lifetime would have been read.
        if self.extended and not request.cut and 2 * usage.read < self.prompt:
            return 0
        return self.pauses + (request.follows and request.head == self.head)

    def _plain_read(self, usage: Usage, whole: int, cut: bool) -> int:
        """A miss is ours only where we cut. Any other would have happened to the plain request too."""
        if not self.requests and usage.read >= _HIT * usage.prompt:  # a fork finds its original in the cache
            return usage.read + whole - usage.prompt
        if cut and self.cached:
            return self.plain_prompt
        if usage.read >= _HIT * self.prompt > 0:
            return usage.read + self.plain_prompt - self.prompt
        return usage.read

    def _guess(self, prompt: int, output: int, model: Model, sent: Lifetime | None, *, warm: bool) -> Usage:
        if model.cache == "breakpoints" and not sent:
            return Usage(fresh=prompt, output=output)
        read = self.prompt if warm and self.prompt <= prompt else 0
        return Usage(read=read, written=prompt - read, output=output)


def compacted_at(latest: Response, model: str) -> int:
    """Read from the stored tally as it is, since every request asks."""
    size: int = latest.tally.get("compactedAt", 0)
    return size if latest.model == model else 0


def is_pause(gap: float) -> bool:
    return SECONDS["5m"] < gap <= SECONDS["1h"]


def _resized(usage: Usage, prompt: int, read: int) -> Usage:
    """Return the usage of a prompt of another size, whose unread part is treated as this one's was."""
    read = max(0, min(read, prompt))
    fresh = min(usage.fresh, prompt - read) if usage.written else prompt - read
    return Usage(fresh, read, prompt - read - fresh, None, usage.output)
