"""Where one conversation stands now."""

from dataclasses import dataclass

from ctxsnip.core.codec import Json
from ctxsnip.core.entries import seconds
from ctxsnip.reports import wording
from ctxsnip.reports.overview import context_size
from ctxsnip.reports.scrollback import Cut, Scrollback
from ctxsnip.reports.totals import Totals, running
from ctxsnip.session.journal import Journal


@dataclass(frozen=True, slots=True)
class Status:
    key: str
    context_tokens: int
    totals: Totals
    # Those in force, oldest first.
    cuts: list[Cut]
    faults: list[str]

    def line(self, now: float) -> str:
        said = [f"context {wording.tokens(self.context_tokens)}", wording.saving(self.totals), "no cuts"]
        if self.cuts:
            last = self.cuts[-1].boundary
            freed, when = wording.tokens(last.snip_metadata.tokens_freed), wording.ago(now - seconds(last.timestamp))
            said[-1] = f"last cut freed {freed}, {when}"
        return " · ".join(said + [f"fault: {fault}" for fault in self.faults[-1:]])

    def as_json(self) -> Json:
        return {
            "id": self.key,
            "context_tokens": self.context_tokens,
            "cuts": len(self.cuts),
            "last_cut": self.cuts[-1].as_json() if self.cuts else None,
            "faults": self.faults,
            **self.totals.as_json(),
        }


def status_of(journal: Journal, scrollback: Scrollback | None = None) -> Status:
    tree = journal.tree
    scrollback = scrollback or Scrollback(tree)
    since, last = [], None
    for node in reversed(tree.path(tree.tip)):
        if last and node.response is not last:
            break
        last = node.response
        since.append(node.tokens)
    edits = tree.chain(scrollback.view.id, since=last.view if last else None)
    return Status(
        key=journal.key,
        context_tokens=context_size(last, edits, since) + (0 if last else tree.head.tokens),
        totals=running(next(reversed(tree.responses), None)),
        cuts=[cut for cut in scrollback.cuts if not cut.undone],
        faults=[fault.text for fault in tree.faults] + [str(journal.damage)] * bool(journal.damage),
    )
