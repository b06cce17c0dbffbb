"""Where one conversation stands now, and what ctxsnip has done to it, in a few figures."""

import shlex
from typing import TYPE_CHECKING

from ctxsnip.conversation.outcomes import Outlook
from ctxsnip.conversation.reader import Reader, Standing
from ctxsnip.core.codec import Json
from ctxsnip.core.entries import seconds
from ctxsnip.core.errors import DamagedLog, NoSuchConversation
from ctxsnip.core.options import Options
from ctxsnip.core.tools import own_tools
from ctxsnip.core.totals import added_up, running, tally_of
from ctxsnip.reports import wording
from ctxsnip.reports.cuts import cuts_in
from ctxsnip.reports.scrollback import Cut
from ctxsnip.store.base import Store

if TYPE_CHECKING:
    from ctxsnip.transcripts.since import News

# It may since have been resumed through ctxsnip, which only its next request will show.
BYPASSED = "the client's last request bypassed ctxsnip"
# A line that is always in sight leaves out a saving or loss below this: in dollars, or in tokens with no price.
_A_CENT, _FEW_TOKENS = 0.01, 2000
_RESUME = {"claude": "claude --resume", "codex": "codex resume", "opencode": "opencode --session"}


def way_back(client: str, session: str) -> str:
    return f"If it still runs alone: ctxsnip run -- {_RESUME[client]} {shlex.quote(session)}"


class Status:
    def __init__(self, standing: Standing, outlook: Outlook | None = None, news: "News" = "") -> None:
        self.outlook, self.news = outlook, news
        self._client = standing.header.client if standing.header else ""
        self.paused = standing.paused
        self.key, self.context_tokens = standing.key, standing.context_tokens
        self.totals = added_up(standing.responses)
        self.stopped = wording.stopped(tally_of(standing.responses[-1]).bets) if standing.responses else {}
        # Those in force, oldest first.
        self.cuts = [Cut(each) for each in standing.in_force]
        self.faults = [*standing.faults, str(standing.damage)] if standing.damage else standing.faults

    def line(self, now: float, *, brief: bool = False, exact: bool = False) -> str:
        """A narrow status bar loses the line's end, so what matters most comes first. `brief` leaves out the rest."""
        if self.news == "bypassed":
            return f"{BYPASSED}. {way_back(self._client, self.key)}"
        size = "the client has just compacted" if self.news else f"context {wording.tokens(self.context_tokens)}"
        counts = exact or abs(wording.gain(self.totals)) >= (_A_CENT if self.totals.is_priced else _FEW_TOKENS)
        said = [size, *[wording.saving(self.totals)] * counts, *["paused"] * self.paused]
        said += [f"fault: {fault}" for fault in self.faults[-1:]]
        if self.news:
            return " · ".join(said)
        said += [*(wording.besides(self.totals) if counts and not brief else ()), "no cuts"]
        if self.cuts:
            last = self.cuts[-1].boundary
            freed, when = wording.tokens(last.snip_metadata.tokens_freed), wording.ago(now - seconds(last.timestamp))
            said[-1] = f"last cut freed {freed}, {when}"
        if self.outlook and self.outlook.stale_tokens:
            said.append(f"{wording.tokens(self.outlook.stale_tokens)} stale")
        if self.outlook and self.outlook.pending_tokens:
            said.append(f"{wording.tokens(self.outlook.pending_tokens)} snipped and waiting")
        return " · ".join(said if brief else [*said, *self.stopped])

    def lines(self, now: float) -> list[str]:
        said = [self.line(now, exact=True)]
        if self.news == "bypassed":
            said.append("Its own transcript has gone on, and our log has not. Alone, it sends its whole history.")
        elif self.outlook and not self.news:
            said.append(f"No cut for now: {self.outlook.why}.")
            if self.outlook.stale_tokens:
                said.append(f"About {self.outlook.stale_tokens:,} tokens are stale. `snip --auto` cuts them at once.")
        said += (f"Pinned: {path}" for path in (self.outlook.pinned_files if self.outlook else ()))
        return [*said, *self.stopped.values()]

    def as_json(self) -> Json:
        return {
            "id": self.key,
            "context_tokens": self.context_tokens,
            "cuts": len(self.cuts),
            "last_cut": self.cuts[-1].as_json() if self.cuts else None,
            "stale_tokens": self.outlook.stale_tokens if self.outlook else None,
            "pending_tokens": self.outlook.pending_tokens if self.outlook else None,
            "why_no_cut": self.outlook.why if self.outlook else None,
            "pinned_files": self.outlook.pinned_files if self.outlook else None,
            "paused": self.paused,
            "bypassed": self.news == "bypassed",
            "faults": self.faults,
            "stopped_bets": list(self.stopped.values()),
            **self.totals.as_json(),
        }


class Outcome:
    """What the cuts made from `since` on have done, less those that were undone or rewound."""

    def __init__(self, reader: Reader, window: int | None, since: float) -> None:
        standing = reader.standing()
        cuts, self.earlier_cuts = [], 0
        # A fork's log holds copies of its original's cuts.
        if standing.header and any(each.inherited for each in standing.responses):
            since = max(since, seconds(standing.header.timestamp))
        for cut, state in cuts_in(standing, reader.records()) if standing.edits else ():
            if seconds(cut.boundary.timestamp) < since:
                self.earlier_cuts += state == "in force"
            elif state in ("in force", "compacted"):
                cuts.append(cut.boundary.snip_metadata)
        last = next(reversed(standing.responses), None)
        self.key, self.location, self.cuts, self.totals = reader.key, reader.location, len(cuts), running(last)
        self.messages_removed = sum(len(cut.removed_uuids) for cut in cuts)
        self.results_cleared = sum(change.results_cleared for change in cuts)
        self.tokens_freed = sum(cut.tokens_freed for cut in cuts)
        self.parent = standing.header.parent if standing.header else ""
        # Codex declares its tools in the history, which takes longer to read.
        self.can_recall = "recall" in own_tools(standing.head.tools).values() or reader.model_view().can_recall
        # Without ctxsnip, the client's own history would overflow the model's window.
        self.needs_cuts = bool(
            last
            and standing.in_force
            and 0 < min(last.window, window or last.window) < last.whole_estimate * last.scale
        )


def outcome(store: Store, key: str, options: Options | None = None, *, since: float = 0) -> Outcome | None:
    """Return None where there is no such log."""
    try:
        return Outcome(Reader.existing(store, key), options.window if options else None, since)
    except (NoSuchConversation, DamagedLog):
        return None
