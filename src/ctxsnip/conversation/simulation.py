"""What requests that are never sent would have cost: for shadow mode, and for `replay`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import replace as with_fields

from ctxsnip.conversation import sending
from ctxsnip.conversation.heads import Declared
from ctxsnip.conversation.journal import Journal
from ctxsnip.conversation.sending import Asked
from ctxsnip.conversation.setup import Setup
from ctxsnip.conversation.state import State
from ctxsnip.core.codec import Json, Payload, common_length, dumps
from ctxsnip.core.cost import HIT, Model, Tally
from ctxsnip.core.entries import Boundary
from ctxsnip.core.facts import Head, Lifetime, Reply, Usage, estimate_tokens
from ctxsnip.core.model_cache import Cache
from ctxsnip.core.options import Options
from ctxsnip.core.tools import TOOL_NAMES, TOOLS, own_tools
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.outgoing import Outgoing
from ctxsnip.store.memory import MemoryStore

_TOOL_TOKENS = estimate_tokens(dumps(TOOLS).decode())


class Simulated(NamedTuple):
    sent: Outgoing
    usage: Usage


class Reported(NamedTuple):
    """What the provider said of the real request that a simulated one stands beside."""

    usage: Usage
    # The tokens that the request before left in the cache, if it goes on from that, and whether it comes in time.
    held: int
    in_time: bool


class Simulation:
    """Plays a conversation in memory, with our tools declared, against a model of the provider's cache."""

    def __init__(self, dialect: Dialect, options: Options) -> None:
        self._now = 0.0
        setup = Setup(options=replace(options, shadow=False), clock=lambda: self._now)
        self._state = State(Journal(MemoryStore(), "simulation"), dialect, setup)
        self._cache = Cache()
        self._last: Outgoing | None = None
        # The running totals, with and without ctxsnip, as a real conversation keeps them.
        self.tally = Tally()
        # The estimated tokens of thinking in the last request.
        self.thinking = 0

    @property
    def cuts(self) -> int:
        return sum(isinstance(edit, Boundary) for edit in self._state.history.tree.edits.values())

    def has_room(self) -> bool:
        """Whether cuts have kept the last request below the size at which the client compacts, and can go on so."""
        last = self._last
        return last is not None and self._state.setup.options.auto and self.tally.prompt <= last.model.compacts_at

    def play(
        self,
        head: Head,
        model: Model,
        messages: Sequence[Payload],
        reply: list[Json],
        *,
        at: float,
        output: int,
        scale: float,
        real: Reported | None = None,
    ) -> Simulated | None:
        """`scale` is real tokens for each estimated one. Return None for a request that ctxsnip would leave alone."""
        if model != self._state.setup.model:
            self._state.setup = replace(self._state.setup, model=model)
        self._now = at
        if not own_tools(head.tools):
            head = with_fields(head, tools=TOOL_NAMES, tokens=head.tokens + _TOOL_TOKENS, own_tokens=_TOOL_TOKENS)
        with self._state as history:
            if (sent := sending.start(self._state, Asked(Declared(head, {}, {}), messages))) is None:
                return None
            usage, thinking = self._usage(sent, output, scale, real), history.branch.thinking_tokens
            if not sent.aside:
                self.tally = Tally.of(sending.log_response(self._state, sent, Reply(reply, usage)).tally)
                self.thinking = thinking - self.tally.thinking_gone
        return Simulated(sent, usage)

    def _usage(self, sent: Outgoing, output: int, scale: float, real: Reported | None) -> Usage:
        """Stand in for the provider's report."""
        head, pieces, last, self._last = sent.head, sent.pieces, self._last, sent

        def end(count: int) -> int:
            return head.tokens + (pieces[count].offset if count < len(pieces) else sent.entry.estimate - head.tokens)

        shared = 0
        if last and (last.head.model, last.head.digest) == (head.model, head.digest):
            shared = end(common_length([piece.key for piece in pieces], [piece.key for piece in last.pieces]))
        breakpoints: dict[int, Lifetime] = {}
        if head.breakpoints:
            breakpoints[head.tokens] = "1h" if sent.breakpoints.head == "1h" else head.breakpoints[-1]
        breakpoints |= {end(position + 1): lifetime for position, lifetime in sent.breakpoints.messages.items()}
        if head.tail_breakpoint:
            breakpoints[sent.entry.estimate] = "1h" if sent.breakpoints.tail == "1h" else head.tail_breakpoint
        now = sent.entry.started_at
        if real and real.usage.read >= HIT * real.held > 0 and not real.in_time:
            self._cache.outlast(now)
        used = self._cache.use(sent.model, sent.entry.estimate, shared, breakpoints, now)
        fresh, read, written, hour = (
            round(tokens * scale) for tokens in (used.fresh, used.read, used.written, used.written_hour or 0)
        )
        usage = Usage(fresh, read, written, hour, output)
        if real is None:
            return usage
        # A lifetime that we leave alone is what the provider says that it was.
        lifetime = usage.lifetime if sent.breakpoints.tail == "1h" else real.usage.lifetime or usage.lifetime
        before = round(last.entry.estimate * scale) if last else 0
        return _as_reported(usage, real, round(head.tokens * scale), before, lifetime)


def _as_reported(usage: Usage, real: Reported, head: int, before: int, lifetime: Lifetime | None) -> Usage:
    """Where the real cache differs from our model of it, it would have done so for the simulated request too."""
    read, lost = usage.read, real.held - real.usage.read
    if real.in_time and lost > 0:
        read = min(read, before - lost)
    # Other conversations may have kept the system prompt and the tools there.
    unread = usage.prompt - (read := max(read, min(real.usage.read, head), 0))
    if not real.usage.written:
        return Usage(unread, read, output=usage.output) if lost > 0 or not usage.written else usage
    fresh = min(usage.fresh, unread)
    written = unread - fresh
    hour = written if lifetime == "1h" else 0 if lifetime else min(written, usage.written_hour or 0)
    return Usage(fresh, read, written, hour, usage.output)
