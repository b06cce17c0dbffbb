"""When the provider refuses a request: find one that it accepts. Nothing is learned, or logged, until it has."""

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.conversation import sending
from ctxsnip.conversation.sending import Asked
from ctxsnip.conversation.state import State
from ctxsnip.core.entries import Change, Edit
from ctxsnip.dialects.refusals import Hint, hint_in, limits_in
from ctxsnip.engine import recovery
from ctxsnip.engine.edits import NOTHING
from ctxsnip.engine.outgoing import Outgoing
from ctxsnip.engine.recovery import Remedy
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import climbing, planner
from ctxsnip.policy.decision import Decision, Summaries

# No server's window is smaller, so a prompt below this was refused for another reason.
_SMALLEST_WINDOW = 1800
# A smaller prompt is at most this share of the one before, and is tried this often.
_SHORTER, _MOST_SMALLER = 0.95, 4
# Estimates are rough, so a prompt this near the largest that was accepted may be larger.
_NEAR = 0.9


class Attempt(Struct, frozen=True):
    """One try at a request, and what has been tried before it."""

    asked: Asked
    sent: Outgoing
    # The view of the first try, and the edits that are being tried on top of it.
    view: str | None
    trial: tuple[Edit, ...] = ()
    tried: tuple[Remedy, ...] = ()
    first_changed: bool = False

    @classmethod
    def first(cls, asked: Asked, sent: Outgoing) -> "Attempt":
        attempt = cls(asked, sent, sent.entry.view)
        return replace(attempt, first_changed=attempt.changed)

    @property
    def changed(self) -> bool:
        """Whether this try differs from the client's own request."""
        return self.sent.changed or bool(self.asked.declared.added)


def next_attempt(state: State, last: Attempt, status: int, text: str) -> Attempt | None:
    """Return None where the refusal is not ours to mend."""
    if (hint := hint_in(status, text)) is None or state.setup.options.shadow:
        return None
    with state:
        if not last.sent.aside and sending.is_forgotten(state, last.sent):
            return None
        for remedy in recovery.REMEDIES[hint]:
            allowed = _MOST_SMALLER if remedy == "smaller" else 1
            if last.tried.count(remedy) < allowed and (attempt := _try(state, last, remedy, hint, text)):
                state.trial = attempt.trial
                return replace(attempt, tried=(*last.tried, remedy))
    return None


def _try(state: State, last: Attempt, remedy: Remedy, hint: Hint, text: str) -> Attempt | None:
    sent = last.sent
    if remedy == "smaller":
        return _smaller(state, last, hint, text)
    if remedy == "repeat":
        # The client's own request is its own to repeat, unless we could go on to make it smaller.
        worth_it = last.first_changed or (hint == "unknown" and _smaller(state, last, hint, text, looking=True))
        return last if worth_it and not last.tried else None
    # Thinking may be bound to changes of ours that no log tells of any more.
    if not last.first_changed and not (remedy == "strip" and sent.tools):
        return None
    if remedy == "breakpoints" and not (sent.fields or sent.patched):
        return None
    if remedy in ("plain", "own") and not last.changed:
        return None
    # Too long, and nothing can go: it may still fit without our tags and tools.
    if hint in ("tokens", "bytes") and not _tipped_over(sent, limits_in(text)):
        return None
    # A guess that did not help is dropped. What the wording asked for stays, since a request can have two faults.
    kept = last.trial if hint != "unknown" and remedy in ("strip", "keep", "breakpoints", "tools") else ()
    asked = last.asked.bare if remedy in ("tools", "plain", "own") and last.asked.bare else last.asked
    situation = _situation(state, last.asked, last, kept)
    redacted = state.setup.headless and state.setup.hooks.redact is not None
    if (change := recovery.change_for(remedy, situation, last.tried, redacted=redacted)) is None:
        return None
    if asked is not last.asked:
        situation = _situation(state, asked, last, kept)
    made = Decision(situation, state.planning).then(change)
    return replace(last, asked=asked, sent=sending.send(state, asked, made.situation), trial=(*kept, *made.edits))


def _tipped_over(sent: Outgoing, limits: list[int]) -> bool:
    """Whether the client's own request is smaller than ours, and within any limit that was stated."""
    own, ours = sent.entry.whole_estimate, sent.entry.estimate
    return any(own < each < ours for each in limits) if limits else own < ours


def _situation(state: State, asked: Asked, last: Attempt, trial: tuple[Edit, ...]) -> Situation:
    """Another request may have used the branch in the meantime, so lay this one out again."""
    history, head, aside = state.history, asked.declared.head, last.sent.aside
    if asked.messages is None:
        history.go_to(last.sent.entry.parent_uuid)
    else:
        sending.take(state, *history.what_is_new(asked.messages), head, aside=aside)
    if last.view is None or last.view in history.tree.edits:
        return state.situation(
            head, history.tree.rebuilt(last.view, *trial) if trial or last.view else None, aside=aside
        )
    # Its view was fitted for an aside alone, or is one whose edits a headless session has let go of.
    situation = sending.fitted(state, head) if aside else state.situation(head)
    return situation.under(situation.view.after(trial))


def _smaller(state: State, last: Attempt, hint: Hint, text: str, *, looking: bool = False) -> Attempt | None:
    sent, tree = last.sent, state.history.tree
    if hint == "unknown" and (
        sent.entry.estimate < max(_SMALLEST_WINDOW * 2, _NEAR * tree.largest_estimates.get(sent.head.model, 0))
        or last.tried[-1:] not in ((), ("repeat",), ("smaller",))
    ):
        return None
    if not sent.aside and not state.history.journal.allows("cut"):
        return None
    # What is learned of the size is said once, by the last and smallest try.
    kept = tuple(edit for edit in last.trial if not _is_about_size(edit))

    def shorten(made: Decision, offered: Summaries | None) -> Decision:
        now = made.situation
        if hint != "unknown" and (lifted := tuple(now.view.refused.keys() & {"auto", "everything"})):
            made = made.then(replace(NOTHING, reason="the prompt no longer fits without cuts", lifted=lifted))
        if not made.situation.may_edit:
            return made
        limit = _limit(now, text) if hint != "bytes" else None
        lighter = recovery.lighter(made.situation) if hint != "tokens" and not limit and now.options.auto else None
        if lighter:
            return made.then(lighter)
        room = max(1, min(round(now.size * _SHORTER), limit or now.size))
        made = replace(made, situation=replace(made.situation, room=room))
        if made.situation.pending and not now.waits_for_turn:
            made = planner.with_snips(made)
        made = climbing.climb(made, offered)
        return made.then(None if hint == "bytes" or now.options.window else _about_size(now, limit))

    made = state.weigh(lambda: _situation(state, last.asked, last, kept), shorten, summarising=not looking)
    if made.situation.estimate >= sent.entry.estimate:
        return None
    if looking:
        return last
    smaller = sending.send(state, last.asked, replace(made.situation, room=None))
    return replace(last, sent=smaller, trial=(*kept, *made.edits))


def _limit(refused: Situation, text: str) -> int | None:
    """Return the window that a refusal states, if that agrees with what has been accepted and refused."""
    head = refused.head
    least = max(_SMALLEST_WINDOW, _NEAR * refused.tree.largest_prompts.get(head.model, 0))
    most = (refused.size + head.max_output) * (1 / _NEAR if refused.last_report else 2)
    return next((each for each in limits_in(text) if least <= each <= most and each != head.max_output), None)


def _about_size(refused: Situation, limit: int | None) -> Change | None:
    """A refusal with no number may have been for another reason, so it takes two to make the window smaller."""
    change = recovery.giving_up(refused, "the provider refused a prompt, and took a smaller one", "size")
    window = limit or (round(refused.size * _SHORTER) if "size" in refused.view.refusals else None)
    if window is None or window >= refused.limit:
        return change
    # A stated limit is as good as tested once already.
    until = change.until + (change.until - refused.tree.answered) * 3 * bool(limit)
    reason = f"the provider takes about {window:,} tokens, which is less than listed"
    return replace(change, reason=reason, refused=(), until=until, windows={refused.head.model: window})


def _is_about_size(edit: Edit) -> bool:
    return bool(edit.snip_metadata.windows) or "size" in edit.snip_metadata.refused
