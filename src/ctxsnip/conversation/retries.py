"""When the provider refuses a request: find one that it accepts, and remember what it took."""

import re

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.conversation import sending
from ctxsnip.conversation.sending import Asked
from ctxsnip.conversation.state import State
from ctxsnip.core.entries import Edit
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.dialects.base import cause_of
from ctxsnip.engine.edits import NOTHING, seal, with_snips
from ctxsnip.engine.outgoing import Outgoing
from ctxsnip.engine.recovery import remedy
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import planner
from ctxsnip.policy.planner import Decision, Summaries

_LIMIT = re.compile(r"(?:> ?|context length is |context size \()(\d{4,})")
_SIZE = re.compile(r"(\d{4,})(?: tokens)?(?: \+ \d+)? >|(?:resulted in|requested) (\d{4,})")
_MOST_QUOTED = 500
# A retry is at most this share of a prompt that was too long.
_SHORTER = 0.95


class Attempt(Struct, frozen=True):
    """One try at a request, and what has been tried before it."""

    sent: Outgoing
    # What is being tried after a refusal. It is logged once the provider accepts it.
    trial: Edit | None = None
    refusal: str = ""
    repeated: bool = False
    overflowed: bool = False


def next_attempt(state: State, asked: Asked, last: Attempt, status: int, text: str) -> Attempt | None:
    """Return None where the refusal is not ours to mend."""
    cause, sent = cause_of(status, text), last.sent
    if cause is None or (cause == "too_long" and (last.overflowed or last.trial)):
        return None
    if cause != "too_long" and not sent.changed and not (cause == "thinking" and sent.tools):
        return None
    with state as history:
        situation = _situation(state, asked, last)
        if cause == "too_long":
            return _shortened(state, asked, last, situation, text)
        change = remedy(situation, cause, set_breakpoints=bool(sent.fields or sent.patched))
        if change is None:
            return None
        if cause == "other" and not (last.repeated or last.trial or change.undoes) and situation.last_response:
            # It has taken our changes before. A passing fault must not cost the conversation its cuts for good.
            return replace(last, repeated=True)
        # An undo is folded from the logged edits, so what else is being tried goes into the same one.
        if last.trial:
            earlier = last.trial.snip_metadata
            change = replace(
                change,
                undoes=change.undoes or earlier.undoes,
                refused=(*earlier.refused, *change.refused),
                stripped_thinking=(*earlier.stripped_thinking, *change.stripped_thinking),
            )
        trial, situation = seal(situation.under(history.tree.view(_logged_view(last))), change)
        refusal = last.refusal or text[:_MOST_QUOTED]
        return Attempt(sending.send(state, asked, situation), trial, refusal, overflowed=last.overflowed)


def learn(state: State, accepted: Attempt) -> None:
    """The provider took a retried request. Later ones must not repeat the mistake."""
    if accepted.trial and not accepted.sent.aside:
        state.history.record([accepted.trial])
        reason = accepted.trial.snip_metadata.reason
        state.fault(f"{reason[0].upper()}{reason[1:]}.", accepted.refusal)


def _logged_view(attempt: Attempt) -> str | None:
    return attempt.trial.previous if attempt.trial else attempt.sent.entry.view


def _situation(state: State, asked: Asked, last: Attempt) -> Situation:
    """Another request may have used the branch in the meantime, so lay this one out again."""
    history, head, aside = state.history, last.sent.head, last.sent.aside
    if asked.messages is None:
        history.go_to(last.sent.entry.parent_uuid)
    else:
        known = history.known(asked.messages)
        sending.take(state, known, history.describe(asked.messages[known:]), head, aside=aside)
    logged, view = _logged_view(last), None
    # An aside's view may have been fitted for it alone, and is then in no log.
    if last.trial or logged in history.tree.edits:
        view = history.tree.rebuilt(logged, *filter(None, [last.trial]))
    return state.situation(head, view, aside=aside)


def _shortened(state: State, asked: Asked, last: Attempt, situation: Situation, text: str) -> Attempt | None:
    if not situation.is_automatic:
        return None
    limit, size = _LIMIT.search(text), _SIZE.search(text)
    window = int(limit[1]) if limit else situation.size
    # Our own estimate was evidently too low, so make room by the provider's proportions.
    share = min(_SHORTER, window / int(size[1] or size[2])) if limit and size else _SHORTER

    def shorten(made: Decision, offered: Summaries | None) -> Decision:
        if window < made.situation.window:
            learned = {last.sent.head.model: window}
            made = made.then(replace(NOTHING, reason="the window is smaller than listed", windows=learned))
        now = replace(made.situation, room=max(1, round(made.situation.size * share)))
        made = replace(made, situation=now)
        if (pending := now.pending) and now.open_thinking is None:
            made = made.then(with_snips(now, None, pending))
        return planner.climb(made, offered)

    try:
        shorter = state.decide(lambda: _situation(state, asked, last), shorten).situation
    except CtxsnipError as error:
        state.history.journal.complain(error)
        return None
    if shorter.estimate >= last.sent.entry.estimate:
        return None
    return Attempt(sending.send(state, asked, replace(shorter, room=None)), overflowed=True)
