"""What requests that are never sent would have cost: for shadow mode, and for `replay`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import replace as with_fields

from ctxsnip.conversation import sending
from ctxsnip.conversation.journal import Journal
from ctxsnip.conversation.sending import Asked
from ctxsnip.conversation.state import Declared, Setup, State
from ctxsnip.core.codec import Json, Payload, common_length, dumps
from ctxsnip.core.cost import Cache, Tally
from ctxsnip.core.entries import Boundary
from ctxsnip.core.facts import Head, Lifetime, Reply, Usage, estimate_tokens, token_scale
from ctxsnip.core.options import Options
from ctxsnip.core.tools import TOOL_NAMES, TOOLS, own_tools
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.outgoing import Outgoing
from ctxsnip.store.memory import MemoryStore

_TOOL_TOKENS = estimate_tokens(dumps(TOOLS).decode())


class Simulated(NamedTuple):
    sent: Outgoing
    usage: Usage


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

    @property
    def cuts(self) -> int:
        return sum(isinstance(edit, Boundary) for edit in self._state.history.tree.edits.values())

    def play(
        self, head: Head, messages: Sequence[Payload], reply: list[Json], *, at: float, output: int, scale: float
    ) -> Simulated | None:
        """`scale` is real tokens for each estimated one. Return None for a request that ctxsnip would leave alone."""
        self._now = at
        if not own_tools(head.tools):
            head = with_fields(head, tools=TOOL_NAMES, tokens=head.tokens + _TOOL_TOKENS, own_tokens=_TOOL_TOKENS)
        with self._state:
            if (sent := sending.start(self._state, Asked(Declared(head, {}, {}), messages))) is None:
                return None
            usage = self._usage(sent, output, scale)
            if not sent.aside:
                self.tally = Tally.of(sending.log_response(self._state, sent, Reply(reply, usage)).tally)
        return Simulated(sent, usage)

    def shadow(self, real: Outgoing, reply: Reply) -> tuple[float, float]:
        """Return the shares of a real request's cost and tokens that would have been saved. They may be negative."""
        before, usage = self.tally, reply.usage or Usage()
        scale = token_scale(usage.prompt, real.entry.estimate)
        if not self.play(
            real.head, real.messages, reply.messages, at=real.entry.started_at, output=usage.output, scale=scale
        ):
            return 0.0, 0.0
        after = self.tally
        plain = after.plain_cost - before.plain_cost
        share = 1 - (after.cost - before.cost) / plain if plain > 0 else 0.0
        return share, 1 - after.prompt / max(1, after.plain_prompt)

    def _usage(self, sent: Outgoing, output: int, scale: float) -> Usage:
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
        used = self._cache.use(sent.model, sent.entry.estimate, shared, breakpoints, sent.entry.started_at)
        fresh, read, written, hour = (
            round(tokens * scale) for tokens in (used.fresh, used.read, used.written, used.written_hour or 0)
        )
        return Usage(fresh, read, written, hour, output)
