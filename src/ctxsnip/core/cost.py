"""The one model of cache and cost. The policy, `stats`, `replay` and shadow mode all count with it."""

import dataclasses
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.bets import TELLING, Bets, Forecast, Outcome
from ctxsnip.core.codec import Json
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import Lifetime, Usage, token_scale

LONG_WINDOW = 1_000_000
SECONDS: dict[Lifetime, int] = {"5m": 300, "1h": 3600}
# A request that read this share of the one before found it in the cache.
HIT = 0.9
# A client's compaction writes a summary of this many tokens, and its next prompt is this far above its first, with the
# newest results in it. Both are means of recorded compactions. Of the first messages it keeps at most this much.
_SUMMARY, AFTER_SUMMARY, _OPENING = 4500, 8000, 3000
# OpenAI's longer lifetime, in seconds, and how much dearer it makes a write.
_HALF_A_DAY, _DEARER = 43_200, 2
# Where the client alone would stand. A fork goes on from there.
_INHERITED = ("prompt", "plainPrompt", "wholeEstimate", "ownTokens", "firstPrompt", "dropped", "thinkingDropped")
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
    # False where the provider has no one-hour cache for this model.
    has_hour: bool = True
    # Where a prefix can be read from: at "breakpoints", at the "end" of a recent request, or "anywhere".
    cache: Literal["breakpoints", "end", "anywhere"] = "breakpoints"
    # Seconds after which a cache that takes no breakpoints has surely lapsed.
    life: int = 3600
    # False where the prices are a guess.
    known: bool = False
    # A prompt above this many tokens is billed at these multiples, for input and for output. The highest comes first.
    steps: tuple[tuple[int, float, float], ...] = ()

    @property
    def drops_reasoning(self) -> bool:
        """OpenAI's older models drop a turn's reasoning at the next prompt, and with it the cache from there."""
        return self.cache == "anywhere"

    def write_price(self, lifetime: Lifetime | None) -> float:
        return self.write_hour if lifetime == "1h" else self.write

    def factor(self, prompt: float) -> float:
        """Return the multiple of its prices at which a prompt of this size is billed."""
        return self._factors(prompt)[0] if self.steps else 1.0

    def _factors(self, prompt: float) -> tuple[float, float]:
        for start, for_input, for_output in self.steps:
            if prompt > start:
                return for_input, for_output
        return 1.0, 1.0

    def keeping(self, seconds: int) -> "Model":
        """Return the model for a request that asks OpenAI to keep its cache this long."""
        if seconds in (0, self.life) or self.cache == "breakpoints":
            return self
        dearer = _DEARER if seconds == _HALF_A_DAY and self.write > self.input else 1
        return dataclasses.replace(self, life=seconds, write=self.write * dearer)

    def seconds(self, lifetime: Lifetime | None) -> int:
        return SECONDS[lifetime] if lifetime else self.life

    def cost(self, usage: Usage, lifetime: Lifetime | None = None) -> float:
        """Return dollars. `lifetime` prices the writes where the usage does not say which they had."""
        hour = usage.written_hour
        if hour is None:
            hour = usage.written if lifetime == "1h" else 0
        prompt = usage.fresh * self.input + usage.read * self.read
        prompt += hour * self.write_hour + (usage.written - hour) * self.write
        factors = self._factors(usage.prompt) if self.steps else (1.0, 1.0)
        return (prompt * factors[0] + usage.output * self.output * factors[1]) / 1e6

    def summarising(self, prompt: int, *, lapsed: bool) -> float:
        """Return the dollars that a client's compaction costs."""
        return self.cost(Usage(read=0 if lapsed else prompt, fresh=prompt if lapsed else 0, output=_SUMMARY))


class Counted(Struct, frozen=True, kw_only=True):
    """What a tally must know of a request, besides its response's entry."""

    # The cache lifetime that was sent, whether we set breakpoints, and whether we changed what had been sent before.
    lifetime: Lifetime | None
    marked: bool
    cut: bool
    forecast: Forecast
    # Of each call in the response, whether it is to our tools.
    ours: list[bool]
    # Estimates, for a response without usage.
    size: int
    output: int
    head: str
    head_tokens: int
    # The estimated tokens that the client itself keeps for an hour, though it may keep the rest for five minutes.
    lasting: int
    # The tally of the last response in its history, and the estimated tokens that we had left out of that request.
    parent: "Tally"
    left_out: int
    # Estimated tokens of the uncut history: those that it would have failed to read besides what this request did, and
    # the reasoning that the provider would have dropped from it besides.
    missed: int
    shed: int
    # Estimated tokens of thinking in the history, and those that were not sent.
    thinking: int
    thinking_gone: int
    # It is the first request of a fork.
    forked: bool
    # Its history holds the response before, and the client has compacted since. With both, it kept the last round.
    follows: bool
    compacted: bool
    # A person has typed since that compaction, and so may have asked for it.
    asked_for: bool


class _Alone(NamedTuple):
    """A request as the client alone would have made it."""

    prompt: int
    # The estimated tokens of our own calls and results, which its history would not hold.
    own: int
    first: int
    # What its compactions have dropped, the estimated thinking among that, and whether it has just made one.
    dropped: int
    thinking_dropped: int
    compacts: bool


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
    # The parts of `cost`, `cuts_cost`, `plain_cost` and `would_save` that rest on a guessed price.
    guessed: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    # The compactions that cuts have prevented, and the part of the prompt tokens saved that was thinking.
    avoided: int = 0
    thinking_saved: int = 0
    bets: Bets = Bets()
    # Gaps that the five-minute cache does not outlast and the one-hour cache does, less the signs that it would not.
    pauses: int = 0
    since_pause: int = 0
    # In shadow mode, what ctxsnip would have saved: dollars, prompt tokens, the thinking among them, and compactions.
    would_save: float = 0.0
    would_save_tokens: int = 0
    would_save_thinking: int = 0
    would_avoid: int = 0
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
    # Estimated tokens of thinking: what those compactions would have dropped, and what the latest request left out.
    thinking_dropped: int = 0
    thinking_gone: int = 0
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

    def after(self, response: Response, model: Model, request: Counted) -> "Tally":
        """Count one request. All that we caused is on our side: rewrites, tags, notices, tools, snips and recalls."""
        sent, ours = request.lifetime, request.ours
        gap = self._idle(response, request)
        lapsed = not self.requests or gap > max(model.seconds(response.lifetime), self.bets.outlasts)
        reported = response.usage if response.usage and response.usage.prompt else None
        usage = reported or self._guess(response, model, request, warm=gap <= model.seconds(sent))
        prompt = response.expected or usage.prompt
        scale = token_scale(prompt, response.estimate)
        alone = self._alone(response, model, request, prompt)

        extended = sent != response.lifetime
        outlived = lapsed and (extended or self.extended)
        read = self._plain_read(usage, alone, request, scale, lapsed=lapsed)
        lasted = min(usage.read, round(request.lasting * scale))
        plain = _resized(usage, alone.prompt + usage.prompt - prompt, lasted if outlived else read)
        if ours and all(ours):
            plain = replace(plain, read=0, output=0)
        cost = model.cost(usage, sent)
        cuts_only = _resized(usage, usage.prompt, lasted if outlived else usage.read)
        cuts_cost = model.cost(cuts_only, response.lifetime) if extended or outlived else cost
        unchanged = not extended and plain == _resized(usage, usage.prompt, usage.read)
        plain_cost = cost if unchanged else model.cost(plain, response.lifetime)
        thinking = round((request.thinking_gone - alone.thinking_dropped) * scale)
        if request.forked:  # how much of it the original had left in the cache is not known
            plain, cuts_cost, plain_cost, thinking = usage, cost, cost, 0
        # A compaction that has come after all was only put off, so the earlier one that we counted saved nothing.
        avoided = alone.compacts - bool(self.dropped and self.avoided and self.compacts_by_itself(request))
        if request.compacted:  # the request for the summary was an aside, whose usage is not read
            summary = model.summarising(self.prompt, lapsed=lapsed)
            cost, cuts_cost = cost + summary, cuts_cost + summary
        if avoided + request.compacted:
            plain_cost += model.summarising(self.plain_prompt, lapsed=lapsed)
        if reported and (outlived or (request.cut and not lapsed)):
            held = 0 if lapsed and not request.forecast.read else request.head_tokens + request.forecast.read
            unseen = _unseen_rewrite(usage, model, request, held * scale)
            cost, cuts_cost = cost + unseen, cuts_cost + unseen
        return replace(
            self,
            requests=self.requests + 1,
            tokens=self.tokens + usage.prompt,
            plain_tokens=self.plain_tokens + plain.prompt,
            cost=self.cost + cost,
            cuts_cost=self.cuts_cost + cuts_cost,
            plain_cost=self.plain_cost + plain_cost,
            estimated=self.estimated + (reported is None),
            unpriced=self.unpriced + (not model.known),
            guessed=self.guessed if model.known else self.guessing(cost, cuts_cost, plain_cost),
            avoided=self.avoided + avoided,
            thinking_saved=self.thinking_saved + (0 if model.drops_reasoning else thinking),
            bets=self.bets.after(self._outcome(response, model, request, gap) if reported else None),
            pauses=self._pauses(gap, request),
            since_pause=0 if is_pause(gap) else self.since_pause + 1,
            at=response.started_at,
            prompt=prompt,
            plain_prompt=alone.prompt,
            whole_estimate=response.whole_estimate,
            cached=usage.read + usage.written > 0,
            extended=extended,
            own_tokens=alone.own,
            calls_us=any(ours),
            first_prompt=alone.first,
            dropped=alone.dropped,
            spared=self.spared + alone.compacts - request.compacted,
            thinking_dropped=alone.thinking_dropped,
            thinking_gone=request.thinking_gone,
            compacted_at=self._compacted_at(request, model) if response.model == self.model else 0,
            model=response.model,
            head=request.head,
            in_turn=bool(ours),
        )

    def guessing(
        self, cost: float = 0.0, cuts_cost: float = 0.0, plain_cost: float = 0.0, would_save: float = 0.0
    ) -> tuple[float, float, float, float]:
        """Return `guessed`, with these dollars more."""
        old = self.guessed
        return old[0] + cost, old[1] + cuts_cost, old[2] + plain_cost, old[3] + would_save

    def _idle(self, response: Response, request: Counted) -> float:
        """Return the longest that the cache has gone unused since the latest request."""
        others = (at for at in request.forecast.others if at > self.at)
        return max(later - earlier for earlier, later in pairwise([self.at, *others, response.started_at]))

    def _alone(self, response: Response, model: Model, request: Counted, prompt: int) -> _Alone:
        parent, scale = request.parent, token_scale(prompt, response.estimate)
        growth = response.whole_estimate - parent.whole_estimate
        own = parent.own_tokens + (growth if parent.calls_us else 0) if growth >= 0 else 0
        left_out = response.whole_estimate - response.estimate - own
        more, before = left_out - (request.left_out - parent.own_tokens), parent.plain_prompt + parent.dropped
        # What was cut is known by the reports from while it was sent, so estimate only what has changed since: the
        # history's growth, or what more is left out, whichever is less.
        if left_out <= 0 or not parent.prompt or growth < 0 or parent.model not in ("", response.model):
            whole = prompt + round(left_out * scale)
        elif request.cut and (request.shed or abs(more) > growth):
            whole = before + round((growth - own + parent.own_tokens - request.shed) * scale)
        else:
            whole = before + prompt - parent.prompt + round((more - request.shed) * scale)
        whole = max(0, whole)
        first = self.first_prompt or min(whole, round(request.head_tokens * scale) + _OPENING)
        # After a rewind, its latest compaction stands only if the history still reaches that far.
        since = parent if self.dropped + first > whole else self
        dropped, thinking = (since.dropped, since.thinking_dropped) if since.dropped < whole else (0, 0)
        # Only cuts can have kept the client from compacting.
        compacts = request.follows and growth >= 0 and self.prompt <= model.compacts_at < self.plain_prompt
        if request.compacted:
            dropped, thinking, compacts = 0, 0, False
        elif compacts:
            dropped = max(0, whole - first - max(AFTER_SUMMARY, _SUMMARY + round(growth * scale)))
            thinking = request.thinking
        return _Alone(whole - dropped, own, first, dropped, thinking, compacts)

    def compacts_by_itself(self, request: Counted) -> bool:
        in_turn = (self.in_turn or request.follows) and not request.asked_for
        return request.compacted and is_clients_own(self.prompt, in_turn=in_turn)

    def _compacted_at(self, request: Counted, model: Model) -> int:
        """Only the client's own compaction shows its window, and one that came where it was due shows nothing new."""
        is_news = self.compacts_by_itself(request) and self.prompt < model.compacts_at
        return seen_to_compact(self.prompt) if is_news else self.compacted_at

    def _pauses(self, gap: float, request: Counted) -> int:
        if not self.requests or not is_pause(gap) or gap <= self.bets.outlasts:
            return max(0, self.pauses - (gap > SECONDS["1h"]))
        return self.pauses + (request.follows and request.head == self.head)

    def _outcome(self, response: Response, model: Model, request: Counted, gap: float) -> Outcome | None:
        same = (request.head, response.model) == (self.head, self.model)
        if not (response.usage and request.follows and same and self.cached) or response.expected:
            return None
        head = request.head_tokens * response.scale
        read, predicted = response.usage.read - head, request.forecast.read * response.scale
        life = model.seconds("1h" if self.extended else response.lifetime)
        overdue = gap > life and not request.forecast.others
        return Outcome(
            hit=2 * read >= predicted if predicted >= TELLING else None,
            cut=request.cut,
            marked=request.marked,
            by_the_hour=self.extended and is_pause(gap),
            overdue=gap if overdue else 0.0,
            lasted=not request.cut and read >= max(TELLING, (self.prompt - head) / 2),
        )

    def _plain_read(self, usage: Usage, alone: _Alone, request: Counted, scale: float, *, lapsed: bool) -> int:
        """A miss is ours only where we cut. Any other would have met the plain request too, at the same message."""
        parent, head = request.parent, round(request.head_tokens * scale)
        missed = round(request.missed * scale)
        if alone.compacts:
            return min(head, usage.read if lapsed else head * self.cached)
        if request.cut and self.cached and not lapsed and request.head == self.head:
            held = parent.plain_prompt + parent.dropped - alone.dropped
            return max(min(head, held), held - missed)
        if request.cut or request.compacted or not parent.prompt:
            ahead = alone.prompt - usage.prompt
        else:
            ahead = parent.plain_prompt + parent.dropped - alone.dropped - parent.prompt
        read = usage.read + ahead - missed
        if usage.read >= HIT * (parent.prompt or usage.prompt):
            return read
        return usage.read if HIT * usage.read <= head else max(head, read)

    def _guess(self, response: Response, model: Model, request: Counted, *, warm: bool) -> Usage:
        prompt, parent = request.size, request.parent
        if model.cache == "breakpoints" and not request.lifetime:
            return Usage(fresh=prompt, output=request.output)
        read = parent.prompt
        if request.cut:
            read = round((request.head_tokens + request.forecast.read) * token_scale(prompt, response.estimate))
        read = min(read, prompt) if warm else 0
        return Usage(read=read, written=prompt - read, output=request.output)


def _unseen_rewrite(usage: Usage, model: Model, request: Counted, held: float) -> float:
    """A change of ours that is in the cache already was written by an interrupted request. Return what that cost."""
    if not request.forecast.others or usage.read < HIT * usage.prompt:
        return 0.0
    tokens = usage.read - held
    dearer = (model.write_price(request.lifetime) - model.read) * model.factor(usage.prompt)
    return tokens * dearer / 1e6 if tokens >= TELLING else 0.0


def is_clients_own(size: int, *, in_turn: bool) -> bool:
    """A person asks for a compaction between turns, at any size. Only the client makes one in mid-turn."""
    return in_turn and size >= _LEAST_COMPACTED


def seen_to_compact(size: int) -> int:
    """Return where a client compacts that was seen to do so after a prompt of this size."""
    return round(_OVERSHOT * size)


def inherited(stored: Json) -> Json:
    """Return what a fork takes over of a stored tally. The original has paid for the rest."""
    return {name: stored[name] for name in _INHERITED if name in stored}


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
    written = prompt - read - fresh
    # Of writes with two lifetimes, those for an hour come first. Any others are priced by the lifetime that is asked.
    hour = None if usage.lifetime or not usage.written_hour else min(usage.written_hour, written)
    return Usage(fresh, read, written, hour, usage.output)
