"""Why has nothing been cut? The answer comes from the conversation's own log."""

from collections.abc import Iterator

from ctxsnip.clients.doctor.findings import Finding, note, ok, problem, quoted
from ctxsnip.conversation.reader import Reader


def explain(reader: Reader) -> Iterator[Finding]:
    standing = reader.standing()
    if standing.damage:
        yield problem(str(standing.damage), "No new cut is made in a damaged log. A new conversation starts afresh.")
        return
    view, cuts = reader.model_view(), standing.in_force
    size = f"holds about {view.size:,} tokens, of a window of {view.window:,}"
    freed = sum(cut.snip_metadata.tokens_freed for cut in cuts)
    so_far = f"Cuts so far: {len(cuts)}, which freed {freed:,} tokens." if cuts else "Nothing has been cut."
    yield ok(f"Conversation {reader.key} {size}. {so_far}")

    for fault in standing.faults:
        yield note(quoted(fault, {}))
    if given_up := view.given_up & {"auto", "everything"}:
        what = "nothing more is changed" if "everything" in given_up else "ctxsnip makes no cut of its own"
        yield problem(f"The provider rejected a changed request, so {what} here.", "A new conversation starts afresh.")
    if not view.can_recall:
        yield problem(
            "The client does not declare snip and recall. With no way back, only exact repeats are cut, "
            "and what must go to fit the window.",
            "Start it with `ctxsnip run`, register the proxy's /mcp with it, or add --own-tools.",
        )
    if tokens := view.pending_tokens:
        yield note(
            f"The model has snipped {tokens:,} tokens. They go when that saves more than rewriting the cache costs.",
            "`ctxsnip snip` cuts by hand, whatever the price.",
        )
    if not standing.responses:
        yield note("No response has been logged: every request failed, or the first is still under way.")
    elif why := standing.responses[-1].memo.get("why"):
        yield note(f"At the last request: {quoted(str(why), {}).rstrip('.')}.")
