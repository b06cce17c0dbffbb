"""Where one conversation stands now."""

from dataclasses import dataclass

from ctxsnip.conversation.reader import Standing
from ctxsnip.core.codec import Json
from ctxsnip.core.entries import seconds
from ctxsnip.reports import wording
from ctxsnip.reports.scrollback import Cut
from ctxsnip.reports.totals import Totals, running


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


def status_of(standing: Standing) -> Status:
    return Status(
        key=standing.key,
        context_tokens=standing.context_tokens,
        totals=running(next(reversed(standing.responses), None)),
        cuts=[Cut(each) for each in standing.in_force],
        faults=[*standing.faults, str(standing.damage)] if standing.damage else standing.faults,
    )
