"""Project a branch under a view into the messages that are sent.

A layout is a value. It notes where it stands after each visible assistant message, so the next one can be made from
it, starting at the first message that changed.

Signed thinking binds everything sent before it. The layout keeps a running hash of that, and sends a message's
thinking only if the hash is the one that its response recorded. So no cut, tag, undo or restart needs to remember
what it has voided. `engine/thinking.py` has the rule for a provider that does not check.

A note that quotes a model or a tool never stands on the user's side. It joins the next result, so that all before its
place stays cached. `engine/notes.py` sees to it that one is close by.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.branch import Branch, Message, Round, is_hidden
from ctxsnip.core.codec import Json, Payload, as_value, like
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import CHANGED_LINES, OUTPUT, WHOLE, Lifetime, Part, Side, estimate_tokens
from ctxsnip.core.ids import chain, tag
from ctxsnip.core.view import View
from ctxsnip.dialects.base import Dialect

# From a message's uuid and thinking to the response that the thinking came with.
Signer = Callable[[str, str], Response | None]

_TAG_TOKENS = 4
_NO_RESULT = "No result was recorded: the call was interrupted. It may or may not have taken effect."
_GAP = "[Earlier messages were removed here.]"
_LISTED_LATER = "[ctxsnip removed steps here. They are listed in a later result.]"


class Rules(Struct, frozen=True):
    """What a layout depends on, besides the branch and the view."""

    head: str = ""
    tagging: bool = False
    # The head is as the client sent it, so thinking that we never saw may still be valid.
    head_untouched: bool = True
    # The thinking at this position is sent whatever it is bound to: manual mode requires it.
    keep_thinking_at: int | None = None
    repair_end: bool = True
    # The server wants all thinking back, whatever has been cut before it.
    keep_thinking: bool = False
    # See `thinking.binds`.
    binds: bool = True


class Patch(Struct, frozen=True):
    """A message as we changed it. The next layout takes it over if `made_from` still holds, so it is encoded once."""

    made_from: tuple[object, ...]
    payload: Payload | None
    tokens: int = 0


class Piece(Struct):
    """One outgoing message. It is not changed once its layout is made."""

    payload: Payload
    side: Side
    tokens: int
    # Stands for the content in the running hash.
    key: str
    # None for what ctxsnip added.
    message: Message | None = None
    breakpoints: tuple[Lifetime, ...] = ()
    patch: Patch | None = None
    # The tokens of all the messages before it.
    offset: int = 0

    @property
    def thinking(self) -> int:
        """The tokens of the thinking that is sent in it."""
        return self.tokens - self.message.facts.tokens if self.message and self.message.facts.thinking else 0


class Progress(Struct, frozen=True, kw_only=True):
    """Where a layout stands after some messages."""

    messages: int = 0
    pieces: int = 0
    tokens: int = 0
    thinking_tokens: int = 0
    binding: str = ""
    last_thinking: str = ""
    # Everything so far goes out as it came in.
    untouched: bool = True
    # The round of the last assistant message, and the provider's own calls that are still open.
    round: Round | None = None
    server_calls: frozenset[str] = frozenset()
    # Notes that wait for a result to stand in.
    waiting: str = ""


class Layout(Struct, frozen=True):
    pieces: list[Piece]
    payloads: list[Payload]
    # The positions of the pieces that carry the client's breakpoints.
    breakpoints: list[int]
    end: Progress
    # What it was made from, and the places from which a later layout can go on.
    branch: Branch
    revision: int
    view: View
    rules: Rules
    stops: list[Progress]


def lay_out(
    dialect: Dialect, branch: Branch, view: View, rules: Rules, signer: Signer, earlier: Layout | None = None
) -> Layout:
    """`earlier` only saves work: the result is the same without it."""
    if "stripping" in view.refused:
        rules = replace(rules, keep_thinking=True)
    if "everything" in view.refused:
        view, rules = View(id=view.id, stripped=view.stripped), replace(rules, tagging=False)
    builder = _Builder(dialect, view, rules, signer)
    start = Progress(binding=rules.head, untouched=rules.head_untouched)
    if earlier and earlier.branch is branch:
        start = builder.take_over(earlier, _first_change(earlier, view, rules)) or start
    end = builder.project(branch.messages, start)
    return Layout(
        builder.pieces, builder.payloads, builder.breakpoints, end, branch, branch.revision, view, rules, builder.stops
    )


def _first_change(earlier: Layout, view: View, rules: Rules) -> int:
    old, branch = earlier.rules, earlier.branch
    first = branch.changed_since(earlier.revision)
    if rules != old:
        if replace(rules, keep_thinking_at=old.keep_thinking_at, repair_end=old.repair_end) != old:
            return 0
        first = min([first, *(at for at in (rules.keep_thinking_at, old.keep_thinking_at) if at is not None)])
    if view is not earlier.view:
        if view.stripped != earlier.view.stripped:
            return 0
        for uuid in view.differences(earlier.view):
            if message := branch.by_uuid.get(uuid):
                first = min(first, message.index, *(each.start for each in message.rounds))
    return first


def left_of(dialect: Dialect, message: Json, view: View, uuid: str, *, in_round: bool) -> Json | None:
    """Return what outlives a hidden user-side message."""
    if texts := _outside_results(view.cleared.get(uuid)):
        message = dialect.clear(message, texts)
    return dialect.residue(message, keep_typed=view.keeps_typed(uuid, in_round=in_round))


def _outside_results(cleared: dict[str, str] | None) -> dict[str, str]:
    return {key: cleared[key] for key in (OUTPUT, WHOLE, CHANGED_LINES) if key in cleared} if cleared else {}


class _Builder:
    def __init__(self, dialect: Dialect, view: View, rules: Rules, signer: Signer) -> None:
        self._dialect, self._view, self._rules, self._signer = dialect, view, rules, signer
        self.pieces: list[Piece] = []
        self.payloads: list[Payload] = []
        self.breakpoints: list[int] = []
        self.stops: list[Progress] = []
        self._patches: dict[Message | None, Patch | None] = {}

    def take_over(self, earlier: Layout, first_change: int) -> Progress | None:
        """Start with all that the earlier layout has before this message."""
        stops = len(earlier.stops)
        while stops and earlier.stops[stops - 1].messages > first_change:
            stops -= 1
        kept = earlier.stops[stops - 1].pieces if stops else 0
        self.pieces, self.payloads, self.stops = earlier.pieces[:kept], earlier.payloads[:kept], earlier.stops[:stops]
        self.breakpoints = [position for position in earlier.breakpoints if position < kept]
        self._patches = {piece.message: piece.patch for piece in earlier.pieces[kept:]}
        return self.stops[-1] if stops else None

    def project(self, messages: list[Message], progress: Progress) -> Progress:
        view = self._view
        run: list[Piece] = []  # what lies between two assistant messages
        seam = hidden = False
        judged: Round | None = None
        for message in messages[progress.messages :]:
            if message.uuid in view.notes:
                note, voice, seam = view.notes[message.uuid], view.voices.get(message.uuid), True
                if voice in ("tool", "later"):
                    progress = replace(progress, waiting=f"{progress.waiting}\n\n{note}")
                    run += [self._added(_LISTED_LATER, message)] if voice == "later" else []
                elif voice == "model":
                    progress = self._close_run(progress, run, seam, message, opens=True)
                    progress, run = self._send_as_reply(progress, note, messages[message.index :]), []
                else:
                    run.append(self._added(note, message))
            paired = message.rounds[0] if message.rounds and not message.facts.trails else None
            if paired is None or paired is not judged:
                hidden, judged = is_hidden(message, view), paired
            seam = seam or hidden or message.after_gap
            if message.facts.side == "assistant":
                if not hidden:
                    opens = paired is not progress.round
                    progress = self._close_run(progress, run, seam, message, opens=opens)
                    self.stops.append(progress := self._send_reply(progress, message))
                    run, seam = [], False
                continue
            notes = progress.waiting if progress.waiting and not hidden and message.takes_notes else ""
            if piece := self._user_side(message, hidden, progress, notes):
                run.append(piece)
            if notes:
                progress = replace(progress, waiting="")
            if message.uuid in view.pointers and not hidden:
                run.append(self._added(view.pointers[message.uuid].text, message))
                seam = True
            if message.uuid in view.nudges:
                run.append(self._added(view.nudges[message.uuid], message))
                seam = True
        return self._close_run(progress, run, seam, None, opens=self._rules.repair_end)

    def _added(self, text: str, beside: Message) -> Piece:
        return Piece(like(beside.source, self._dialect.note(text)), "user", estimate_tokens(text), text)

    def _user_side(self, message: Message, hidden: bool, progress: Progress, notes: str) -> Piece | None:
        view, facts, uuid = self._view, message.facts, message.uuid
        if hidden and (facts.only_results or facts.side == "system"):
            return None
        tagged = self._rules.tagging and (message.tagged or uuid in view.tagged)
        cleared = view.cleared.get(uuid)
        if not (hidden or tagged or cleared or notes):
            return Piece(message.source, facts.side, facts.tokens, facts.digest, message, facts.breakpoints)
        in_round, keep_typed = bool(message.rounds), False
        if hidden:
            cleared = _outside_results(cleared)
            said = facts.typed or (OUTPUT not in cleared and self._passed_for_typed(message))
            keep_typed = said and view.keeps_typed(uuid, in_round=in_round)
            tagged = tagged and keep_typed
        elif cleared and cleared.get(OUTPUT) == "":  # it went with a round that has come back
            cleared = {call_id: text for call_id, text in cleared.items() if text}
        results_only = bool(progress.server_calls) or (in_round and message.rounds[0].named_by.index > message.index)
        # Logged responses are bound to this key, so its form must never change.
        key = f"{facts.digest}{hidden:d}{keep_typed:d}{tagged and uuid}{sorted(cleared.items()) if cleared else ''}"
        key += notes
        made_from, patch = (message.source, key, results_only), self._patches.get(message)
        if patch is None or patch.made_from != made_from:
            value: Json | None = as_value(message.source) or None
            if value and hidden:
                value = left_of(self._dialect, value, view, uuid, in_round=in_round)
            elif value and cleared:
                value = self._dialect.clear(value, cleared)
            tokens = self._dialect.describe(value).tokens if value and (hidden or cleared) else facts.tokens
            if value and notes:
                value = self._dialect.append_to_result(value, notes)
                tokens += estimate_tokens(notes)
            if value and tagged:
                value = self._dialect.append_text(value, tag(uuid), results_only=results_only)
                tokens += _TAG_TOKENS
            patch = Patch(made_from, like(message.source, value) if value else None, tokens)
        if patch.payload is None:
            return None
        breakpoints = facts.breakpoints
        if breakpoints and (hidden or cleared):
            breakpoints = self._dialect.describe(as_value(patch.payload)).breakpoints
        return Piece(patch.payload, facts.side, patch.tokens, key, message, breakpoints, patch)

    def _passed_for_typed(self, message: Message) -> bool:
        """Cuts in older logs kept a tool's output as if it had been typed."""
        if not (message.facts.output and message.source):
            return False
        value, residue = as_value(message.source), self._dialect.residue
        return residue(value, keep_typed=True) != residue(value, keep_typed=False)

    def _close_run(
        self, progress: Progress, run: list[Piece], seam: bool, following: Message | None, *, opens: bool
    ) -> Progress:
        """Put what lies between two replies in an order that the provider accepts, and send it.

        `opens` says that what follows is no part of the last round.
        """
        if seam:
            run = self._mend_seam(run, following if opens else None)
        if progress.round and opens:
            repairs = self._repairs(progress.round)
            run, seam = repairs + run, seam or bool(repairs)
        tokens, binding, untouched = progress.tokens, progress.binding, progress.untouched and not seam
        for piece in run:
            self._send(piece, tokens)
            tokens += piece.tokens
            binding = chain(binding, piece.key)
            untouched = untouched and piece.message is not None and piece.payload is piece.message.source
        return replace(progress, pieces=len(self.pieces), tokens=tokens, binding=binding, untouched=untouched)

    def _mend_seam(self, run: list[Piece], reply: Message | None) -> list[Piece]:
        if self._dialect.alternates:
            run = self._join_added(run)
        if reply and not any(piece.side == "user" for piece in run):
            run = [*run, self._added(_GAP, reply)]
        if self._dialect.system_follows_user:
            run = sorted(run, key=lambda piece: piece.side == "system")
        return run

    def _join_added(self, run: list[Piece]) -> list[Piece]:
        """Append each added text to the user-side message before it, or failing that to the first one after."""
        spoken = [piece for piece in run if piece.side == "user"]
        host = next((piece for piece in spoken if piece.message), spoken[0] if spoken else None)
        joined = []
        for piece in run:
            host = piece if piece.message and piece.side == "user" else host
            if piece.message or piece is host or host is None or not self._append_to(host, piece):
                joined.append(piece)
        return joined

    def _append_to(self, host: Piece, added: Piece) -> bool:
        """Some kinds of result take no text."""
        before = as_value(host.payload)
        after = self._dialect.append_text(before, f"\n\n{added.key}")
        if after is not before:
            host.payload = like(host.payload, after)
            host.tokens += added.tokens
            host.key += added.key
        return after is not before

    def _repairs(self, last: Round) -> list[Piece]:
        lost = [(call, [Part("text", _NO_RESULT)]) for call in last.unanswered() if call.answered == "next"]
        values = self._dialect.results(lost, failed=True) if lost else []
        source = last.messages[0].source
        return [Piece(like(source, each), "user", self._dialect.describe(each).tokens, repr(each)) for each in values]

    def _send_as_reply(self, progress: Progress, text: str, rest: list[Message]) -> Progress:
        """Send a summary as a message of the model's."""
        replies = (each for each in rest if each.facts.side == "assistant" and not is_hidden(each, self._view))
        beside = next(replies, rest[0]).source
        payload = like(beside, self._dialect.reply(text, as_value(beside)))
        self._send(piece := Piece(payload, "assistant", estimate_tokens(text), text), progress.tokens)
        tokens, binding = progress.tokens + piece.tokens, chain(progress.binding, f"assistant{text}")
        return replace(progress, pieces=len(self.pieces), tokens=tokens, binding=binding, round=None)

    def _send_reply(self, progress: Progress, message: Message) -> Progress:
        facts = message.facts
        piece = Piece(message.source, "assistant", facts.tokens, facts.digest, message, facts.breakpoints)
        thinking, last_thinking, untouched = 0, progress.last_thinking, progress.untouched
        if facts.thinking and not self._thinking_holds(progress, message):
            patch = self._patches.get(message)
            if patch is None or patch.made_from != (message.source,):
                without = self._dialect.without_thinking(as_value(message.source))
                patch = Patch((message.source,), like(message.source, without))
            piece.patch, piece.payload, untouched = patch, patch.payload or message.source, False
            if facts.silent:
                piece.key += "stripped"
        else:
            thinking, last_thinking = facts.thinking_tokens, facts.thinking or last_thinking
        piece.tokens += thinking
        self._send(piece, progress.tokens)
        server_calls = progress.server_calls
        if facts.results or any(call.answered == "server" for call in facts.calls):
            opened = {call.id for call in facts.calls if call.answered == "server"}
            server_calls = (server_calls | opened) - {result.call_id for result in facts.results}
        return Progress(
            messages=message.index + 1,
            pieces=len(self.pieces),
            tokens=progress.tokens + piece.tokens,
            thinking_tokens=progress.thinking_tokens + thinking,
            binding=chain(progress.binding, piece.key),
            last_thinking=last_thinking,
            untouched=untouched,
            round=message.rounds[0],
            server_calls=server_calls,
            waiting=progress.waiting,
        )

    def _thinking_holds(self, progress: Progress, message: Message) -> bool:
        if message.facts.thinking in self._view.stripped:
            return False
        if self._rules.keep_thinking or message.index == self._rules.keep_thinking_at:
            return True
        if not self._rules.binds:
            return message.uuid not in self._view.shed
        if (made := self._signer(message.uuid, message.facts.thinking)) is None:
            return progress.untouched
        # The oldest thinking may go, and the newest, but none in between.
        return made.binding == progress.binding and progress.last_thinking in ("", made.previous_thinking)

    def _send(self, piece: Piece, offset: int) -> None:
        piece.offset = offset
        if piece.breakpoints:
            self.breakpoints.append(len(self.pieces))
        self.pieces.append(piece)
        self.payloads.append(piece.payload)
