"""What ctxsnip has done to a conversation, in a few figures."""

from dataclasses import dataclass

from ctxsnip.conversation.reader import Reader
from ctxsnip.core.entries import seconds
from ctxsnip.core.errors import DamagedLog, NoSuchConversation
from ctxsnip.core.options import Options
from ctxsnip.core.tools import own_tools
from ctxsnip.reports.totals import Totals, running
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
    try:
        standing = Reader.existing(store, key).standing()
    except (NoSuchConversation, DamagedLog):
        return None
    cuts = [cut.snip_metadata for cut in standing.in_force if seconds(cut.timestamp) >= since]
    needs_cuts = False
    if standing.in_force and standing.responses:
        last, window = standing.responses[-1], options and options.window
        needs_cuts = 0 < min(last.window, window or last.window) < last.whole_estimate * last.scale
    return Outcome(
        key=key,
        location=store.where(key),
        cuts=len(cuts),
        messages_removed=sum(len(cut.removed_uuids) for cut in cuts),
        results_cleared=sum(len(texts) for cut in cuts for texts in cut.cleared.values()),
        tokens_freed=sum(cut.tokens_freed for cut in cuts),
        needs_cuts=needs_cuts,
        can_recall="recall" in own_tools(standing.head.tools).values(),
        totals=running(next(reversed(standing.responses), None)),
    )
