"""When the provider refuses a request: find one that it accepts, and remember what it took."""

import re
from dataclasses import replace as with_fields

from msgspec.structs import replace

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.engine.edits import NOTHING, seal, with_markers
from ctxsnip.engine.planner import is_automatic
from ctxsnip.engine.remedies import remedy
from ctxsnip.engine.situation import Situation
from ctxsnip.session.conversation import Conversation
from ctxsnip.session.sending import for_now, make_turn, take
from ctxsnip.session.turn import Turn

_LIMIT = re.compile(r"(?:> ?|context length is |context size \()(\d{4,})")
_SIZE = re.compile(r"(\d{4,})(?: tokens)?(?: \+ \d+)? >|(?:resulted in|requested) (\d{4,})")
_MOST_QUOTED = 500


def retry(conversation: Conversation, turn: Turn, status: int, text: str) -> Turn | None:
    """Return the request to try next, or None where the refusal is not ours to mend."""
    refusal = conversation.dialect.refusal(status, text)
    if refusal is None or (refusal == "too_long" and (turn.overflowed or turn.trial)):
        return None
    if refusal != "too_long" and not turn.changed and not (refusal == "thinking" and turn.tools):
        return None
    with conversation.working():
        situation = _situation(conversation, turn)
        if refusal == "too_long":
            return _shortened(conversation, turn, situation, text)
        change = remedy(situation, refusal, marked=bool(turn.fields or turn.placed.patched))
        if change is None:
            return None
        if refusal == "other" and not (turn.repeated or turn.trial or change.undoes) and situation.last_response:
            # It has taken our changes before. A passing fault must not cost the conversation its cuts for good.
            return with_fields(turn, repeated=True)
        # An undo is folded from the logged edits, so what else is being tried goes into the same one.
        for earlier in (edit.snip_metadata for edit in turn.trial):
            change = replace(
                change,
                undoes=change.undoes or earlier.undoes,
                refused=(*earlier.refused, *change.refused),
                stripped_thinking=(*earlier.stripped_thinking, *change.stripped_thinking),
            )
        edit, situation = seal(situation.under(conversation.tree.view(_logged_view(turn))), change)
        again = make_turn(conversation, turn.request, situation)
        again.trial, again.refusal, again.overflowed = (edit,), turn.refusal or text[:_MOST_QUOTED], turn.overflowed
        return again


def accepted(conversation: Conversation, turn: Turn) -> None:
    """The provider took a retried request. Later ones must not repeat the mistake."""
    if turn.trial and not turn.aside:
        with conversation.working() as history:
            history.record(turn.trial)
            reason = turn.trial[-1].snip_metadata.reason
            conversation.fault(f"{reason[0].upper()}{reason[1:]}.", turn.refusal)
    turn.trial = ()


def _logged_view(turn: Turn) -> str | None:
    return turn.trial[0].previous if turn.trial else turn.view


def _situation(conversation: Conversation, turn: Turn) -> Situation:
    """Another request may have used the branch in the meantime, so lay this one out again."""
    history, request = conversation.history, turn.request
    if request.messages is None:
        history.go_to(turn.tip)
    else:
        known = history.known(request.messages)
        take(conversation, known, history.describe(request.messages[known:]), request.head, aside=turn.aside)
    logged = _logged_view(turn)
    # An errand's view may have been fitted for it alone, and is then in no log.
    view = history.tree.rebuilt(logged, *turn.trial) if logged in history.tree.edits or turn.trial else None
    return conversation.situation(request.head, view, aside=turn.aside)


def _shortened(conversation: Conversation, turn: Turn, situation: Situation, text: str) -> Turn | None:
    if not is_automatic(situation):
        return None
    limit, size = _LIMIT.search(text), _SIZE.search(text)
    window = int(limit[1]) if limit else situation.size
    # Our own estimate was evidently too low, so make room by the provider's proportions.
    share = min(0.95, window / int(size[1] or size[2])) if limit and size else 0.95
    apply = for_now if turn.aside else conversation.apply

    def shorten() -> Situation:
        now = _situation(conversation, turn)
        if window < now.window:
            learned = replace(NOTHING, reason="the window is smaller than listed", windows={now.head.model: window})
            now = apply(now, learned)
        now = with_fields(now, room=max(1, round(now.size * share)))
        if now.markers and now.open_thinking is None:
            now = apply(now, with_markers(now, None, now.markers))
        return conversation.planner.climb(now, apply, None if turn.aside else conversation.summariser)

    try:
        shorter = conversation.racing(shorten)
    except CtxsnipError as error:
        conversation.history.journal.complain(error)
        return None
    if shorter.estimate >= turn.estimate:
        return None
    again = make_turn(conversation, turn.request, with_fields(shorter, room=None))
    again.overflowed = True
    return again
