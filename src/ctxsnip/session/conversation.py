"""One conversation's state, its lock, and the one way in which its view changes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from ctxsnip import prices
from ctxsnip.core.entries import FORMAT_VERSION, Change, Edit, Fault, Header, Segment, timestamp
from ctxsnip.core.errors import StoreUnavailable
from ctxsnip.core.facts import Head
from ctxsnip.core.ids import derive_uuid
from ctxsnip.core.options import Options
from ctxsnip.core.tree import Tree
from ctxsnip.core.view import View
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.edits import seal
from ctxsnip.engine.marks import Patcher
from ctxsnip.engine.planner import Planner
from ctxsnip.engine.situation import Situation, inherited_view, thinking_must_stay
from ctxsnip.session.accounts import Accounts
from ctxsnip.session.history import History
from ctxsnip.session.journal import Journal
from ctxsnip.session.summariser import BackgroundSummariser, Summarise
from ctxsnip.session.turn import Turn
from ctxsnip.store.base import Conflict, LogGone

T = TypeVar("T")

GAVE_UP = "A request was sent untouched, because ctxsnip failed on it ({})."
LOST_TRACK = "ctxsnip could not follow a response ({}). The conversation goes on."


def _now() -> float:
    return time.time()


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    options: Options
    # For the log's header.
    client: str = ""
    project: str = ""
    parent: str = ""
    # Messages are handed over, and freed once they are removed.
    headless: bool = False
    # Calls to our tools are answered over MCP, so they must be findable in the store.
    announces: bool = False
    # Leave alone any conversation whose client has not been given our tools.
    only_declared: bool = False
    summarise: Summarise | None = None
    warn: Callable[[str], None] = lambda _: None
    clock: Callable[[], float] = _now


class Conversation:
    def __init__(self, journal: Journal, dialect: Dialect, setup: Setup) -> None:
        self.key, self.dialect, self.setup = journal.key, dialect, setup
        self.lock = threading.RLock()
        self.warnings: list[str] = []
        # Why the log could not be read just now, if it could not.
        self.unreachable: StoreUnavailable | None = None
        # Whatever the front door keeps between requests. It is evicted with the conversation.
        self.memo: Any = None
        self.patcher = Patcher()
        self._start(journal)

    def _start(self, journal: Journal) -> None:
        journal.warn = self.warn
        self.history = History(journal, self.dialect, self._header)
        summarise = self.setup.summarise
        self.summariser = BackgroundSummariser(summarise, self.warn) if summarise else None
        self.planner = Planner(self.summariser)
        self.accounts = Accounts(self.dialect, self.setup.options)
        self.last_turn: Turn | None = None

    def _header(self) -> Header:
        return Header(
            **self.envelope("header", None),
            version=FORMAT_VERSION,
            conversation=self.key,
            dialect=self.dialect.name,
            client=self.setup.client,
            project=self.setup.project,
            parent=self.setup.parent,
        )

    def envelope(self, name: str, parent: str | None) -> dict[str, Any]:
        """Return the fields that every event has."""
        now = self.setup.clock()
        return {"uuid": derive_uuid(parent, f"{name} {now}"), "parent_uuid": parent, "timestamp": timestamp(now)}

    @property
    def tree(self) -> Tree:
        return self.history.tree

    @property
    def location(self) -> str:
        return self.history.journal.store.where(self.key)

    @property
    def is_quick(self) -> bool:
        """Whether a little work on it would wait for neither another thread nor a network."""
        if self.history.journal.store.shared or not self.lock.acquire(blocking=False):
            return False
        self.lock.release()
        return True

    def flush(self) -> None:
        """Log what was left for later. Whoever else holds the lock has done so already, so never wait."""
        if self.lock.acquire(blocking=False):
            try:
                self.history.flush()
            finally:
                self.lock.release()

    def warn(self, text: str) -> bool:
        """Tell the user, once."""
        if new := text not in self.warnings:
            self.warnings.append(text)
            self.setup.warn(text)
        return new

    def fault(self, text: str, detail: str = "") -> None:
        """Warn, and say so in the log too. Hold the lock."""
        if self.warn(text) and not any(fault.text == text for fault in self.tree.faults):
            self.history.record([Fault(**self.envelope(text, self.tree.tip), text=text, detail=detail)])

    @contextmanager
    def working(self) -> Iterator[History]:
        """Take the lock, and catch up with whatever other processes have written."""
        with self.lock:
            journal, self.unreachable = self.history.journal, None
            self.history.flush()
            try:
                # What waits here will be stored after what others wrote, so it must be folded after it too.
                if journal.refresh() and (journal.is_behind or not self.tree.whole):
                    self.unfree()
            except LogGone:
                self._log_gone()
            except StoreUnavailable as error:
                self.unreachable = error
            if journal.damage:
                journal.complain(journal.damage)
            yield self.history

    def _log_gone(self) -> None:
        """The user had the log deleted. What the client, or a headless caller, still holds starts a new one."""
        held, old = self.history, self.history.journal
        view = inherited_view(held.tree, held.branch)
        self._start(Journal(old.store, old.key))
        self.history.journal.refresh()
        if self.setup.headless:
            steps = [step for step in held.branch.steps if not view.hides(step.uuid)]
            self.history.attach(0, [(step.source, step.facts) for step in steps])
            self.history.log(self.setup.clock())

    def unfree(self) -> None:
        """Read the log again from its start, and with it whatever a headless session has freed."""
        tip = self.history.branch.tip
        self.history = self.history.reread()
        self.history.go_to(tip)

    def situation(self, head: Head, view: View | None = None, **details: Any) -> Situation:
        """Lay out the branch, by default under the view that it has inherited."""
        history, options = self.history, self.setup.options
        if view is None:
            view = inherited_view(history.tree, history.branch, by_hand=not self._mid_thought(head))
        model = prices.look_up(head.model + "[1m]" * head.long_window, self.dialect.name, options)
        return Situation(history.tree, history.layout, view, head, model, options, self.setup.clock(), **details)

    def _mid_thought(self, head: Head) -> bool:
        return thinking_must_stay(head, self.history.branch) is not None

    def current(self, *, waiting: bool = False) -> Situation:
        """Return the situation at the conversation's newest message. `waiting` includes edits that must still wait."""
        self.history.go_to(self.tree.tip)
        return self.situation(self.tree.head, inherited_view(self.tree, self.history.branch) if waiting else None)

    def commit(self, situation: Situation, change: Change, preserved: Segment | None = None) -> tuple[Edit, Situation]:
        known = len(self.tree.edits)
        self.history.flush()
        if len(self.tree.edits) != known:
            raise Conflict(self.key)
        edit, after = seal(situation, change, preserved)
        self.history.journal.commit([edit])
        return edit, after

    def apply(self, situation: Situation, change: Change | None, preserved: Segment | None = None) -> Situation:
        return self.commit(situation, change, preserved)[1] if change else situation

    def racing(self, decide: Callable[[], T]) -> T:
        """Decide, and whenever another writer gets in first, read what it wrote and decide again."""
        while True:
            try:
                return decide()
            except Conflict:
                self.history.journal.refresh()
