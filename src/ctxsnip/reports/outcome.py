"""What ctxsnip has done to a conversation, in a few figures."""

from dataclasses import dataclass

from ctxsnip.core.entries import seconds
from ctxsnip.core.options import Options
from ctxsnip.core.tools import own_tools
from ctxsnip.reports.totals import Totals, running
from ctxsnip.session.journal import Journal
from ctxsnip.session.steering import view_at_tip
from ctxsnip.store.base import Store


@dataclass(frozen=True, slots=True)
class Outcome:
    key: str
    location: str
    cuts: int
    messages_removed: int
    results_cleared: int
    tokens_freed: int
    # Without ctxsnip, the client's own history would overflow the model's window.
    needs_cuts: bool
    can_recall: bool
    totals: Totals


def outcome(store: Store, key: str, options: Options | None = None, *, since: float = 0) -> Outcome | None:
    """Count the cuts in force that were made from `since` on. Return None where there is no such log."""
    tree = Journal.opened(store, key).tree
    if tree.header is None:
        return None
    options, view = options or Options(), view_at_tip(tree)
    in_force = tree.boundaries(view.id)
    cuts = [cut.snip_metadata for cut in in_force if seconds(cut.timestamp) >= since]
    needs_cuts = False
    if in_force and tree.responses:
        last = tree.responses[-1]
        scale = last.usage.prompt / last.estimate if last.usage and last.usage.prompt and last.estimate else 1.0
        needs_cuts = 0 < min(last.window, options.window or last.window) < last.whole_estimate * scale
    return Outcome(
        key=key,
        location=store.where(key),
        cuts=len(cuts),
        messages_removed=sum(len(cut.removed_uuids) for cut in cuts),
        results_cleared=sum(len(texts) for cut in cuts for texts in cut.cleared.values()),
        tokens_freed=sum(cut.tokens_freed for cut in cuts),
        needs_cuts=needs_cuts,
        can_recall="recall" in own_tools(tree.head.tools).values(),
        totals=running(next(reversed(tree.responses), None)),
    )
