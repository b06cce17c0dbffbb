"""Project a branch under a view into the messages that are sent.

The projection is pure, but it is redone only from the first message that changed: after each visible assistant
message the layout notes where it stands, and it can go back to any such point.

Signed thinking binds everything sent before it. The layout keeps a running hash of that, and sends a message's
thinking only if the hash is the one that its response recorded. So no cut, tag, undo or restart needs to remember
what it has voided.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ctxsnip.core.branch import Branch, Round, Step, is_hidden
from ctxsnip.core.codec import Json, Payload, as_value, like
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import Lifetime, Part, Side, estimate_tokens
from ctxsnip.core.ids import chain, tag
from ctxsnip.core.view import View
from ctxsnip.dialects.base import Dialect

# From a message's uuid and thinking to the response that the thinking came with.
Signer = Callable[[str, str], Response | None]

_TAG_TOKENS = 4
_NO_RESULT = "No result was recorded: the call was interrupted. It may or may not have taken effect."
_GAP = "[Earlier messages were removed here.]"


@dataclass(frozen=True, slots=True)
class Terms:
    """What a projection depends on, besides the branch and the view."""

    head: str = ""
    tagging: bool = False
    # The head is as the client sent it, so thinking that we never saw may still be valid.
    head_untouched: bool = True
    # The thinking at this position is sent whatever it is bound to: manual mode requires it.
    keep_thinking_at: int | None = None
    repair_end: bool = True


@dataclass(slots=True)
class Piece:
    """One outgoing message."""

    payload: Payload
    side: Side
    tokens: int
    # Stands for the content in the running hash.
    key: str
    # None for what ctxsnip added.
    step: Step | None = None
    marks: tuple[Lifetime, ...] = ()
    # The tokens of all the messages before it.
    offset: int = 0


class State(NamedTuple):
    """Where a layout stands after some steps."""

    steps: int = 0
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


class Layout:
    def __init__(self, dialect: Dialect, branch: Branch) -> None:
        self.dialect, self.branch = dialect, branch
        self.pieces: list[Piece] = []
        self.payloads: list[Payload] = []
        # The positions of the pieces that carry the client's cache markers.
        self.marked: list[int] = []
        self.end = State()
        self._view, self._terms = View(), Terms()
        self._states: list[State] = []

    def update(self, view: View, terms: Terms, signed: Signer) -> None:
        if "everything" in view.refused:
            view, terms = View(id=view.id, stripped=view.stripped), replace(terms, tagging=False)
        first = self._first_change(view, terms)
        self._view, self._terms, self.branch.changed_from = view, terms, 0
        while self._states and self._states[-1].steps > first:
            self._states.pop()
        state = self._states[-1] if self._states else State(binding=terms.head, untouched=terms.head_untouched)
        del self.pieces[state.pieces :], self.payloads[state.pieces :]
        while self.marked and self.marked[-1] >= state.pieces:
            self.marked.pop()
        self.end = self._project(state, signed)
        self.branch.changed_from = len(self.branch.steps)

    def _first_change(self, view: View, terms: Terms) -> int:
        old, first = self._terms, self.branch.changed_from
        if terms != old:
            if (terms.head, terms.tagging, terms.head_untouched) != (old.head, old.tagging, old.head_untouched):
                return 0
            first = min([first, *(at for at in (terms.keep_thinking_at, old.keep_thinking_at) if at is not None)])
        if view is not self._view:
            if view.stripped != self._view.stripped:
                return 0
            for uuid in view.differences(self._view):
                if step := self.branch.by_uuid.get(uuid):
                    first = min(first, step.index, *(each.start for each in step.rounds))
        return first

    def _project(self, state: State, signed: Signer) -> State:
        view = self._view
        run: list[Piece] = []  # what lies between two assistant messages
        seam = hidden = False
        judged: Round | None = None
        for step in self.branch.steps[state.steps :]:
            if step.uuid in view.notes:
                run.append(self._added(view.notes[step.uuid], step))
                seam = True
            if not step.rounds or step.rounds[0] is not judged:
                hidden, judged = is_hidden(step, view), step.rounds[0] if step.rounds else None
            seam = seam or hidden or step.after_gap
            if step.facts.side == "assistant":
                if not hidden:
                    state = self._close_run(state, run, seam, step)
                    state = self._send_reply(state, step, signed)
                    self._states.append(state)
                    run, seam = [], False
                continue
            more_results = bool(step.rounds) and step.rounds[0].steps[-1] is not step
            if piece := self._user_side(step, hidden, more_results or bool(state.server_calls)):
                run.append(piece)
            if step.uuid in view.nudges:
                run.append(self._added(view.nudges[step.uuid], step))
                seam = True
        return self._close_run(state, run, seam, None)

    def _added(self, text: str, beside: Step) -> Piece:
        return Piece(like(beside.source, self.dialect.note(text)), "user", estimate_tokens(text), text)

    def _user_side(self, step: Step, hidden: bool, results_only: bool) -> Piece | None:
        view, facts = self._view, step.facts
        tagged = self._terms.tagging and (step.tagged or step.uuid in view.tagged)
        cleared = view.cleared.get(step.uuid)
        if not (hidden or tagged or cleared):
            return Piece(step.source, facts.side, facts.tokens, facts.digest, step, facts.marks)
        keep_typed = hidden and bool(facts.results) and facts.typed and step.uuid not in view.summarised
        if hidden:
            tagged, cleared = tagged and keep_typed, None
        key = (
            f"{facts.digest}{hidden:d}{keep_typed:d}{tagged and step.uuid}{sorted(cleared.items()) if cleared else ''}"
        )
        if step.shown is None or step.shown[0] != (key, results_only):
            message: Json | None = as_value(step.source) or None
            if message and hidden:
                message = self.dialect.residue(message, keep_typed=keep_typed)
            elif message and cleared:
                message = self.dialect.clear(message, cleared)
            tokens = self.dialect.describe(message).tokens if message and (hidden or cleared) else facts.tokens
            if message and tagged:
                message = self.dialect.append_text(message, tag(step.uuid), results_only=results_only)
            step.shown = (
                (key, results_only),
                like(step.source, message) if message else None,
                tokens + tagged * _TAG_TOKENS,
            )
        _, payload, tokens = step.shown
        if payload is None:
            return None
        marks = self.dialect.describe(as_value(payload)).marks if facts.marks and (hidden or cleared) else facts.marks
        return Piece(payload, facts.side, tokens, key, step, marks)

    def _close_run(self, state: State, run: list[Piece], seam: bool, reply: Step | None) -> State:
        """Put what lies between two replies in an order that the provider accepts, and send it."""
        if seam:
            run = self._mend_seam(run, state, reply)
        if state.round and (reply.rounds[0] is not state.round if reply else self._terms.repair_end):
            repairs = self._repairs(state.round)
            run, seam = repairs + run, seam or bool(repairs)
        if not run:
            return state._replace(untouched=False) if seam else state
        tokens, binding, untouched = state.tokens, state.binding, state.untouched and not seam
        for piece in run:
            self._send(piece, tokens)
            tokens += piece.tokens
            binding = chain(binding, piece.key)
            untouched = untouched and piece.step is not None and piece.payload is piece.step.source
        return state._replace(pieces=len(self.pieces), tokens=tokens, binding=binding, untouched=untouched)

    def _mend_seam(self, run: list[Piece], state: State, reply: Step | None) -> list[Piece]:
        if self.dialect.alternates:
            run = self._join_added(run)
        if reply and reply.rounds[0] is not state.round and not any(piece.side == "user" for piece in run):
            run = [*run, self._added(_GAP, reply)]
        if self.dialect.system_follows_user:
            run = sorted(run, key=lambda piece: piece.side == "system")
        return run

    def _join_added(self, run: list[Piece]) -> list[Piece]:
        """Append each added text to the user-side message before it, or failing that to the first one after."""
        spoken = [piece for piece in run if piece.side == "user"]
        host = next((piece for piece in spoken if piece.step), spoken[0] if spoken else None)
        joined = []
        for piece in run:
            host = piece if piece.step and piece.side == "user" else host
            if piece.step or piece is host or host is None or not self._append_to(host, piece):
                joined.append(piece)
        return joined

    def _append_to(self, host: Piece, added: Piece) -> bool:
        """Some kinds of result take no text."""
        before = as_value(host.payload)
        after = self.dialect.append_text(before, f"\n\n{added.key}")
        if after is not before:
            host.payload, host.tokens, host.key = (
                like(host.payload, after),
                host.tokens + added.tokens,
                host.key + added.key,
            )
        return after is not before

    def _repairs(self, last: Round) -> list[Piece]:
        lost = [(call, [Part("text", _NO_RESULT)]) for call in last.unanswered() if call.answered == "next"]
        messages = self.dialect.results(lost, failed=True) if lost else []
        source = last.steps[0].source
        return [Piece(like(source, each), "user", self.dialect.describe(each).tokens, repr(each)) for each in messages]

    def _send_reply(self, state: State, step: Step, signed: Signer) -> State:
        facts = step.facts
        piece = Piece(step.source, "assistant", facts.tokens, facts.digest, step, facts.marks)
        thinking, last_thinking, untouched = 0, state.last_thinking, state.untouched
        if facts.thinking and not self._thinking_holds(state, step, signed(step.uuid, facts.thinking)):
            if step.shown is None:
                step.shown = ("", like(step.source, self.dialect.without_thinking(as_value(step.source))), 0)
            piece.payload, untouched = step.shown[1] or step.source, False
            piece.key += "stripped" * facts.silent
        else:
            thinking, last_thinking = facts.thinking_tokens, facts.thinking or last_thinking
        piece.tokens += thinking
        self._send(piece, state.tokens)
        server_calls = state.server_calls
        if facts.results or any(call.answered == "server" for call in facts.calls):
            opened = {call.id for call in facts.calls if call.answered == "server"}
            server_calls = (server_calls | opened) - {result.call_id for result in facts.results}
        return State(
            step.index + 1, len(self.pieces), state.tokens + piece.tokens, state.thinking_tokens + thinking,
            chain(state.binding, piece.key), last_thinking, untouched, step.rounds[0], server_calls,
        )  # fmt: skip

    def _thinking_holds(self, state: State, step: Step, made: Response | None) -> bool:
        if step.facts.thinking in self._view.stripped:
            return False
        if step.index == self._terms.keep_thinking_at:
            return True
        if made is None:
            return state.untouched
        # The oldest thinking may go, and the newest, but none in between.
        return made.binding == state.binding and state.last_thinking in ("", made.previous_thinking)

    def _send(self, piece: Piece, offset: int) -> None:
        piece.offset = offset
        if piece.marks:
            self.marked.append(len(self.pieces))
        self.pieces.append(piece)
        self.payloads.append(piece.payload)
