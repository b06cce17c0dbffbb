"""What to try when the provider refuses a request that we changed. The mildest comes first."""

from msgspec.structs import replace

from ctxsnip.core.entries import Boundary, Change
from ctxsnip.dialects.base import Cause
from ctxsnip.engine.edits import NOTHING
from ctxsnip.engine.situation import Situation


def remedy(situation: Situation, cause: Cause, *, set_breakpoints: bool) -> Change | None:
    """Return the next thing to give up. Its reason is what the user is told."""
    view, change = situation.view, replace(NOTHING, trigger="rejected")
    thinking = {message.facts.thinking for message in situation.branch.messages} - view.stripped - {""}
    accepted = situation.last_response.view if situation.last_response else None
    since = situation.tree.chain(view.id, since=accepted)
    fresh = [edit.uuid for edit in since if isinstance(edit, Boundary) or edit.snip_metadata.nudges]
    can_undo = bool(fresh) and not any(edit.snip_metadata.undoes for edit in since)
    # An open loop in manual mode cannot do without its thinking, so there the cut gives way first.
    if cause == "thinking" and thinking and not (can_undo and situation.open_thinking is not None):
        reason = "the provider refused the model's earlier thinking, so it is left out from now on"
        return replace(change, reason=reason, stripped_thinking=tuple(sorted(thinking)))
    if set_breakpoints and "markers" not in view.refused and cause != "thinking":
        reason = "the upstream refused a request with our cache breakpoints, so this conversation goes on without them"
        return replace(change, reason=reason, refused=("markers",))
    if "everything" in view.refused or situation.layout.end.untouched:
        return None
    if can_undo:
        reason = "the provider refused a request after a cut, so it was undone, and automatic cuts have stopped"
        return replace(change, reason=reason, undoes=tuple(fresh), refused=("auto",))
    reason = "the provider refused a request that we had changed, so this conversation goes on without tags or cuts"
    return replace(change, reason=reason, refused=("everything", "auto", "markers"))
