"""Why has nothing been cut? The answer comes from the conversation's own log."""

from collections.abc import Iterator

from ctxsnip.clients.doctor.findings import Finding, note, ok, problem, quoted
from ctxsnip.session.conversation import Conversation


def explain(conversation: Conversation) -> Iterator[Finding]:
    if damage := conversation.history.journal.damage:
        yield problem(str(damage), "No new cut is made in a damaged log. A new conversation starts afresh.")
        return
    tree, situation = conversation.tree, conversation.current()
    cuts = tree.boundaries(situation.view.id)
    size = f"holds about {situation.size:,} tokens, of a window of {situation.window:,}"
    freed = sum(cut.snip_metadata.tokens_freed for cut in cuts)
    so_far = f"Cuts so far: {len(cuts)}, which freed {freed:,} tokens." if cuts else "Nothing has been cut."
    yield ok(f"Conversation {conversation.key} {size}. {so_far}")

    for fault in tree.faults:
        yield note(quoted(fault.text, {}))
    if refused := {"auto", "everything"} & set(situation.view.refused):
        what = "nothing more is changed" if "everything" in refused else "ctxsnip makes no cut of its own"
        yield problem(f"The provider rejected a changed request, so {what} here.", "A new conversation starts afresh.")
    if not situation.can_recall:
        yield problem(
            "The client does not declare snip and recall. With no way back, only exact repeats are cut, "
            "and what must go to fit the window.",
            "Start it with `ctxsnip run`, register the proxy's /mcp with it, or add --own-tools.",
        )
    if waiting := situation.markers:
        tokens = sum(marker.tokens for marker in waiting)
        yield note(
            f"The model has snipped {tokens:,} tokens. They go when that saves more than rewriting the cache costs.",
            "`ctxsnip snip` cuts by hand, whatever the price.",
        )
    if not tree.responses:
        yield note("No response has been logged: every request failed, or the first is still under way.")
    elif why := tree.responses[-1].memo.get("why"):
        yield note(f"At the last request: {quoted(str(why), {}).rstrip('.')}.")
