"""A request as it is sent: a situation's layout, with breakpoints placed within the provider's limits."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from ctxsnip.core.bets import Forecast
from ctxsnip.core.codec import Json, Payload, as_value, like
from ctxsnip.core.cost import Model
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import Head, Lifetime
from ctxsnip.engine.layout import Piece
from ctxsnip.engine.situation import Situation


class Breakpoints(Struct, frozen=True):
    """Lifetimes are floors: the client's own are never shortened."""

    # For the client's breakpoints on tools and system prompt, and for those on messages or at the end.
    head: Lifetime = "5m"
    tail: Lifetime = "5m"
    # By position in `layout.pieces`. A policy gives those to add, the most useful first.
    messages: Mapping[int, Lifetime] = {}


class Outgoing(Struct, frozen=True):
    """All that is needed to send a request and to log its response. It stays true whatever the conversation does."""

    head: Head
    model: Model
    aside: bool
    # What to send: the messages, one for each piece, and the fields that differ from those given.
    messages: list[Payload]
    pieces: list[Piece]
    fields: Json
    changed: bool
    # Every breakpoint, the client's too. By position and lifetime, a message before and after we set its own.
    breakpoints: Breakpoints
    patched: dict[tuple[int, Lifetime], tuple[Payload, Payload]]
    tools: dict[str, str]
    # The entry of its response, as far as the request decides it.
    entry: Response
    last_report: Response | None
    # The estimated tokens up to the client's own last one-hour breakpoint, in its head or on a message.
    lasting: int
    forecast: Forecast = Forecast()

    def origins(self) -> Iterator[tuple[Payload, int | None, bool]]:
        """Yield each message with its position in the history that was given, and whether it is as it was there."""
        for payload, piece in zip(self.messages, self.pieces, strict=True):
            given = piece.message
            yield (payload, given.index, payload is given.source) if given else (payload, None, False)


def outgoing(
    situation: Situation, fields: Json, wanted: Breakpoints | None, memo: Json, earlier: Outgoing | None = None
) -> Outgoing:
    """`earlier` only saves work: a breakpoint that stays put then costs nothing."""
    head, layout, dialect = situation.head, situation.layout, situation.dialect
    held = {index: layout.pieces[index].breakpoints for index in layout.breakpoints}
    placed = _place(situation, held, wanted)
    messages, patched = list(layout.payloads), {}
    for key in placed.messages.items():
        index, lifetime = key
        if index not in held or lifetime != held[index][0]:
            plain, known = messages[index], earlier.patched.get(key) if earlier else None
            if known is None or known[0] is not plain:
                known = plain, like(plain, dialect.with_breakpoint(as_value(plain), lifetime))
            patched[key], messages[index] = known, known[1]
    raised = dialect.with_head_breakpoints(fields, placed.head, placed.tail) if wanted else {}
    asked = {*head.breakpoints, head.tail_breakpoint, *(each for own in held.values() for each in own)}
    hour_ends = (layout.pieces[at].offset + layout.pieces[at].tokens for at, own in held.items() if "1h" in own)
    lasting = max((head.tokens + end for end in hour_ends), default=head.tokens * ("1h" in head.breakpoints))
    entry = Response(
        uuid="",
        timestamp="",
        message_uuids=(),
        parent_uuid=situation.branch.tip,
        view=situation.view.id,
        binding=layout.end.binding,
        previous_thinking=layout.end.last_thinking,
        model=head.model,
        started_at=situation.now,
        estimate=situation.estimate,
        whole_estimate=head.tokens - head.own_tokens + situation.branch.tokens,
        window=situation.window,
        lifetime="5m" if "5m" in asked else "1h" if "1h" in asked else None,
        memo=memo,
    )
    model, aside, changed = situation.model, situation.aside, bool(raised or patched) or not layout.end.untouched
    return Outgoing(
        head,
        model,
        aside,
        messages,
        layout.pieces,
        raised,
        changed,
        placed,
        patched,
        situation.tools,
        entry,
        situation.last_report,
        lasting,
    )


def free_slots(situation: Situation) -> int:
    """Return how many breakpoints the client has left for us."""
    head, layout = situation.head, situation.layout
    taken = len(head.breakpoints) + sum(len(layout.pieces[index].breakpoints) for index in layout.breakpoints)
    return situation.dialect.breakpoint_slots - taken - (1 if head.tail_breakpoint else 0)


def _place(situation: Situation, held: dict[int, tuple[Lifetime, ...]], wanted: Breakpoints | None) -> Breakpoints:
    lifetimes = {index: own[0] for index, own in held.items()}
    if wanted is None:
        return Breakpoints(messages=lifetimes)
    tail, free = situation.head.tail_breakpoint, free_slots(situation)
    # Where there is an automatic breakpoint, the provider puts it on the last message itself.
    end = len(situation.layout.pieces) - (1 if tail else 0)
    for index, lifetime in wanted.messages.items():
        if index not in held and free > 0 and 0 <= index < end:
            lifetimes[index] = lifetime
            free -= 1
    # A longer lifetime may not follow a shorter one, so walk backwards and raise.
    hour = tail is not None and "1h" in (wanted.tail, tail)
    for index in sorted(lifetimes, reverse=True):
        hour = hour or "1h" in (lifetimes[index], wanted.messages.get(index), wanted.tail if index in held else None)
        lifetimes[index] = "1h" if hour else "5m"
    return Breakpoints("1h" if hour else wanted.head, wanted.tail, lifetimes)
