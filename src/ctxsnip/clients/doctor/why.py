"""`doctor --why`: how a conversation stands, and why nothing more has been cut."""

from collections.abc import Iterator

from ctxsnip.clients.doctor.findings import Finding, note, ok, problem, quoted
from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.outcomes import Outlook
from ctxsnip.reports.status import Status

_AFRESH = "A new conversation starts afresh."


def explain(conversation: Conversation) -> Iterator[Finding]:
    """The first finding sums up, so it is never better than the worst of the rest."""
    standing = conversation.standing()
    if standing.damage:
        yield problem(str(standing.damage), f"No new cut is made in a damaged log. {_AFRESH}")
        return
    outlook, cuts = conversation.outlook(), standing.in_force
    freed = sum(cut.snip_metadata.tokens_freed for cut in cuts)
    none = "No cut is in force." if standing.edits else "Nothing has been cut."
    so_far = f"Cuts so far: {len(cuts)}, which freed {freed:,} tokens." if cuts else none
    text = f"Conversation {conversation.key} holds about {outlook.size:,} tokens, of a window of {outlook.window:,}. "
    troubles = [*_of_size(outlook), *_of_client(conversation), *(note(quoted(each, {})) for each in standing.faults)]
    if any(each.level == "problem" for each in troubles):
        yield problem(text + so_far, "")
    else:
        yield (note if troubles else ok)(text + so_far)
    yield note(f"No cut is being made: {quoted(outlook.why, {})}.")
    yield from troubles
    by_hand = "`ctxsnip snip --auto` cuts now, whatever the price."
    if outlook.stale_tokens:
        yield note(f"About {outlook.stale_tokens:,} tokens are stale.", by_hand)
    if outlook.pending_tokens:
        yield note(f"The model has snipped {outlook.pending_tokens:,} tokens, which wait for the next cut.", by_hand)
    yield from map(note, Status(standing).stopped.values())


def _of_size(outlook: Outlook) -> Iterator[Finding]:
    fix = (
        "Make room with `ctxsnip snip --auto`, or compact in the client. If the model takes more, set `window` to that."
    )
    if (over := outlook.size - outlook.window) > 0:
        yield problem(f"That is {over:,} tokens too many, so the provider may refuse, or the client compact.", fix)
    elif outlook.full:
        yield note("That leaves too little room for a long reply.", fix)


def _of_client(conversation: Conversation) -> Iterator[Finding]:
    view = conversation.model_view()
    if given_up := view.given_up & {"auto", "everything"}:
        what = "nothing more is changed" if "everything" in given_up else "ctxsnip makes no cut of its own"
        fix = f"{_AFRESH} `ctxsnip doctor --live` finds what the provider objects to."
        yield problem(f"The provider rejected a changed request, so {what} here.", fix)
    if not view.can_recall:
        yield problem(
            "The client does not declare snip and recall. With no way back, only exact repeats are cut, "
            "and what must go to fit the window.",
            "Start it with `ctxsnip run`, register the proxy's /mcp with it, or add --own-tools.",
        )
