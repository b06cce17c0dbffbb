"""What requests that are never sent would have cost: for shadow mode, and for `replay`."""

from dataclasses import replace

from msgspec.structs import replace as with_fields

from ctxsnip.core.codec import dumps
from ctxsnip.core.cost import Cache, Tally
from ctxsnip.core.facts import Lifetime, Reply, Usage, estimate_tokens
from ctxsnip.core.options import Options
from ctxsnip.core.tools import TOOLS, own_tools
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.layout import Piece
from ctxsnip.session import sending
from ctxsnip.session.conversation import Conversation, Setup
from ctxsnip.session.history import common_length
from ctxsnip.session.journal import Journal
from ctxsnip.session.turn import Request, Turn
from ctxsnip.store.memory import MemoryStore


class Meter:
    """Stands in for a provider's usage reports. Give it each turn of one conversation, right after `begin`."""

    def __init__(self) -> None:
        self._cache = Cache()
        self._head = ("", "")
        self._keys: list[str] = []

    def usage(self, turn: Turn, pieces: list[Piece], *, output: int = 0, scale: float = 1.0) -> Usage:
        """`pieces` are those of the conversation's layout, and `scale` is real tokens for each estimated one."""
        head = turn.request.head

        def end(count: int) -> int:
            return head.tokens + (pieces[count].offset if count < len(pieces) else turn.end.tokens)

        keys = [piece.key for piece in pieces]
        shared = end(common_length(keys, self._keys)) if self._head == (head.model, head.digest) else 0
        self._head, self._keys = (head.model, head.digest), keys
        marks: dict[int, Lifetime] = {}
        if head.marks:
            marks[head.tokens] = "1h" if turn.placed.head == "1h" else head.marks[-1]
        marks |= {end(position + 1): lifetime for position, lifetime in turn.placed.lifetimes.items()}
        if head.tail_mark:
            marks[turn.estimate] = "1h" if turn.placed.tail == "1h" else head.tail_mark
        used = self._cache.use(turn.model, turn.estimate, shared, marks, turn.started_at)
        fresh, read, written, hour = (
            round(tokens * scale) for tokens in (used.fresh, used.read, used.written, used.written_hour or 0)
        )
        return Usage(fresh, read, written, hour, output)


class Shadow:
    """Plays a conversation a second time, in memory, with cuts."""

    def __init__(self, dialect: Dialect, options: Options) -> None:
        self._now = 0.0
        setup = Setup(options=replace(options, shadow=False), clock=lambda: self._now)
        self._twin = Conversation(Journal.opened(MemoryStore(), "shadow"), dialect, setup)
        self._meter = Meter()
        self._tally = Tally()

    def saving(self, real: Turn, reply: Reply) -> tuple[float, float]:
        """Return the shares of this request's cost and tokens that would have been saved. They may be negative."""
        self._now, head = real.started_at, real.request.head
        if not own_tools(head.tools):
            size = estimate_tokens(dumps(TOOLS).decode())
            names = tuple(f"ctxsnip_{tool['name']}" for tool in TOOLS)
            head = with_fields(head, tools=names, tokens=head.tokens + size, own_tokens=size)
        turn = sending.begin(self._twin, Request(head, real.request.fields, real.messages))
        if turn is None:
            return 0.0, 0.0
        reported = reply.usage or Usage()
        scale = reported.prompt / max(1, real.estimate) or 1.0
        usage = self._meter.usage(turn, self._twin.history.layout.pieces, output=reported.output, scale=scale)
        sending.finish(self._twin, turn, Reply(reply.messages, usage))
        before, after = self._tally, Tally.of(self._twin.tree.responses[-1].tally)
        self._tally = after
        plain = after.plain_cost - before.plain_cost
        share = 1 - (after.cost - before.cost) / plain if plain > 0 else 0.0
        return share, 1 - after.prompt / max(1, after.plain_prompt)
