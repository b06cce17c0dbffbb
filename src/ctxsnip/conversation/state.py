"""All that changes in one conversation, its lock, and the one way in which its view changes.

Work on it is done inside `with state:`, which takes the lock and catches up with what other processes have written.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace as with_fields
from functools import partial
from typing import Any

from ctxsnip import prices
from ctxsnip.conversation import heads
from ctxsnip.conversation.announcing import Cut, announce
from ctxsnip.conversation.choosing import OwnPolicy
from ctxsnip.conversation.failures import Warnings
from ctxsnip.conversation.heads import Declared
from ctxsnip.conversation.hidden import Splicer
from ctxsnip.conversation.history import History
from ctxsnip.conversation.journal import Journal, Sync
from ctxsnip.conversation.redaction import Redaction
from ctxsnip.conversation.setup import Setup
from ctxsnip.conversation.summariser import Summariser
from ctxsnip.core.codec import Json, Payload, snapshot
from ctxsnip.core.cost import Counted, Tally, compacted_at
from ctxsnip.core.entries import FORMAT_VERSION, Edit, Fault, Header, Summary, envelope
from ctxsnip.core.errors import StoreUnavailable
from ctxsnip.core.facts import Head, Reply
from ctxsnip.core.ids import UNNAMED
from ctxsnip.core.options import Options, ToolKind, by_glob
from ctxsnip.core.view import View
from ctxsnip.dialects.authors import asks_a_person
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.layout import Layout
from ctxsnip.engine.outgoing import Outgoing
from ctxsnip.engine.situation import Situation, inherited_view, situate
from ctxsnip.policy.decision import Decision, Planning, Summaries
from ctxsnip.policy.pointers import Lost
from ctxsnip.store import relatives
from ctxsnip.store.base import Conflict, LogGone

Plan = Callable[[Decision, Summaries | None], Decision]
# Among a request's fields, where a framework knows them: the kinds that MCP servers give their own tools.
HINTED_KINDS = "hinted_kinds"


class State:
    def __init__(self, journal: Journal, dialect: Dialect, setup: Setup) -> None:
        if header := journal.tree.header:
            known = {name: getattr(setup, name) or getattr(header, name) for name in ("client", "project", "parent")}
            setup = with_fields(setup, **known)
        if setup.options_for:
            setup = with_fields(setup, options=setup.options_for(setup.project))
        self.key, self.dialect, self.setup = journal.key, dialect, setup
        self.lock = threading.RLock()
        # How many times the thread that holds the lock has entered.
        self._depth = 0
        self.warnings = Warnings(setup.warn)
        self.warn = self.warnings.warn
        # In shadow mode: given a request, its reply and the tallies before and after, adds what would have been saved.
        self.shadow: Callable[[Outgoing, Reply, Counted, Tally, Tally], Tally] | None = None
        self._hinted: Mapping[str, ToolKind] = {}
        self._chosen: tuple[object, Options] | None = None
        # The ids of calls to our tools that were made before a `forget`. Running one must not put it into the next log.
        self.forgotten_calls: set[str] = set()
        self._begin_life(journal)

    def _begin_life(self, journal: Journal) -> None:
        """Make anew all that may hold the conversation's text, and that outlasts `start`."""
        # `life` is another object after each `forget` in this process.
        setup, self.life = self.setup, object()
        note, redact = partial(self._note, self.life), setup.hooks.redact
        self.summariser = Summariser(setup.summarise, self.warn, note, setup.clock) if setup.summarise else None
        self._redaction = Redaction(redact, self.dialect, lambda: self.history.branch, self.warn) if redact else None
        self.start(journal)

    def start(self, journal: Journal) -> None:
        journal.redaction, choose = self._redaction, self.setup.hooks.policy
        policy = OwnPolicy(choose=choose, warn=self.warn) if choose else self.setup.policy
        journal.warn, is_shared = self.warn, UNNAMED in self.key or self.setup.is_handed_down(self.key)
        self.history = History(journal, self.dialect, self._header, self.setup.options, shared=is_shared)
        self.planning = Planning(policy, None if self.setup.headless else Lost())
        self.splicer = Splicer(named=not self.history.is_shared)
        # The last request that was no aside.
        self.last_sent: Outgoing | None = None
        # When requests of any kind have left since the last one that was answered.
        self.departures: tuple[float, ...] = ()
        # The edits that the last retry was made under, for a caller who never says that it was accepted.
        self.trial: tuple[Edit, ...] = ()
        # These only save work.
        self._layout: Layout | None = None
        self._declared: tuple[object, Declared] | None = None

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

    def envelope(self, name: str, parent: str | None) -> Json:
        return envelope(name, parent, self.setup.clock())

    def fault(self, text: str) -> None:
        """Warn, and say so in the log too."""
        tree = self.history.tree
        if self.warn(text) and not any(fault.text == text for fault in tree.faults):
            self.history.record([Fault(**self.envelope(text, tree.tip), text=text)])

    def _note(self, life: object, summary: Summary) -> None:
        """A summary may be ready long after the request that started it. A log that has gone by then stays gone."""
        with self if summary.state == "ready" else self.lock:
            if self.history.tree.header and life is self.life:
                self.history.record([summary])

    def take_up_settings(self) -> bool:
        """Go on as after a restart if the project's options have changed, and say whether they have."""
        if not self.setup.options_for or (options := self.setup.options_for(self.setup.project)) is self.setup.options:
            return False
        with self as history:
            if not history.journal.allows("cut") or history.journal.owes:
                return False
            journal, self.setup = history.journal.reread(), with_fields(self.setup, options=options)
            self.start(journal)
            return True

    def forget(self) -> list[str]:
        """Delete the log and its subagents', and let go of all that is held of it. Return the logs that there were."""
        with self.lock:
            store = self.history.journal.store
            keys = relatives.logs_of(store, [self.key])
            # Its own goes last, so that it can be found again if the store fails in between.
            for key in reversed(dict.fromkeys([self.key, *keys])):
                store.delete(key)
            self.forgotten_calls.update(self.history.tree.calls)
            self._begin_life(Journal(store, self.key, replicated=self.setup.replicated))
            return keys

    # Keeping up with the store

    def __enter__(self) -> History:
        self.lock.acquire()
        try:
            self._catch_up()
        except BaseException:
            self.lock.release()
            raise
        self._depth += 1
        return self.history

    def __exit__(self, *_: object) -> None:
        """Cuts are told of once the lock is free, so that a listener may use the conversation, from any thread."""
        self._depth -= 1
        if self._depth or not (untold := self.history.journal.untold):
            self.lock.release()
            return
        cuts, untold[:] = list(untold), []
        self.lock.release()
        for cut in cuts if self.setup.announces else ():
            announce(Cut.of(self.key, cut), self.setup.hooks.on_cut, self.warn)

    def _catch_up(self) -> None:
        history, journal = self.history, self.history.journal
        history.flush()
        try:
            # What waits here will be stored after what others wrote, so it must be folded after it too.
            if journal.refresh() and not (journal.allows("cut") and history.tree.whole):
                self.reread()
        except LogGone:
            self._log_gone()
        except StoreUnavailable:  # the journal's state says so
            pass
        if journal.sync is Sync.DAMAGED and journal.problem:
            journal.complain(journal.problem)

    def _log_gone(self) -> None:
        """The user had the log deleted. What the client, or a headless caller, still holds starts a new one."""
        held, old = self.history, self.history.journal
        view = inherited_view(held.tree, held.branch)
        self.start(Journal.opened(old.store, old.key, replicated=self.setup.replicated))
        if self.setup.headless:
            self.history.attach(
                0, [(each.source, each.facts) for each in held.branch.messages if not view.hides(each.uuid)]
            )
            self.history.log(self.setup.clock())

    def reread(self) -> None:
        """Read the log again from its start, and with it whatever a headless session has freed."""
        tip = self.history.branch.tip
        self.history = self.history.reread()
        self.history.go_to(tip)

    def free(self) -> None:
        """In a headless conversation, let go of what has been removed."""
        if self.setup.headless:
            self.history.free()
            if self._layout and self._layout.branch is not self.history.branch:
                self._layout = None

    def unfree(self) -> None:
        if not self.history.tree.whole:
            self.reread()

    # The head

    def declared(
        self,
        given: Mapping[str, Any],
        messages: Sequence[Payload],
        *,
        add: bool,
        long_window: bool,
        windows: Mapping[str, int],
    ) -> Declared:
        """Read a request's fields, each a value or its JSON. With `add`, declare our tools where they are missing."""
        self._hinted = given.get(HINTED_KINDS, {})
        if self._declared is None or self._declared[0] != [given, add, long_window, windows]:
            declared = heads.read(
                self.history,
                given,
                messages,
                add=add,
                shadow=self.setup.options.shadow,
                long_window=long_window,
                windows=windows,
            )
            if (
                add and declared.head.manual_thinking and not declared.head.tools
            ):  # they may be added once the turn has ended
                return declared
            self._declared = [snapshot(given), add, long_window, windows], declared
        return self._declared[1]

    # Deciding

    def _options(self, model: str) -> Options:
        """What the user says of a tool outranks what its server says."""
        options, hinted = self.setup.options, self._hinted
        if not (hinted or options.models):
            return options
        if self._chosen is None or self._chosen[0] != (options, model, hinted):
            declared = {**options.tool_kinds, **dict.fromkeys(options.keep_tools, "keep")}
            kinds = {
                name: kind for name, kind in hinted.items() if not (by_glob(declared, name) or asks_a_person(name))
            }
            chosen = options.for_model(model).but({"tool_kinds": {**options.tool_kinds, **kinds}})
            self._chosen = (options, model, hinted), chosen
        return self._chosen[1]

    def situation(self, head: Head, view: View | None = None, *, aside: bool = False) -> Situation:
        """Lay out the branch, by default under the view that it has inherited."""
        history, setup = self.history, self.setup
        tree, options = history.tree, self._options(head.model)
        if self._redaction and not setup.headless:
            self._redaction.fill_in(tree)
        client = setup.client or (tree.header.client if tree.header else "")
        chosen = setup.client_windows(client, setup.parent or self.key)
        model = prices.look_up(
            f"{head.model}[1m]" if head.long_window else head.model,
            self.dialect.name,
            options,
            client,
            chosen.get(head.model) or chosen.get(prices.plain_name(head.model)) or chosen.get(""),
            compacted_at(tree.responses[-1], head.model) if tree.responses else 0,
            tree.largest_passed.get(head.model, 0),
        )
        situation = situate(
            history.tree,
            history.branch,
            self.dialect,
            head,
            setup.model or model,
            options,
            setup.clock(),
            view=view,
            aside=aside,
            earlier=self._layout,
        )
        self._layout = situation.layout
        return situation

    def current(self, *, waiting: bool = False) -> Situation:
        """Return the situation at the newest message. `waiting` includes edits that wait for the turn's end."""
        tree = self.history.tree
        self.history.go_to(tree.tip)
        return self.situation(tree.head, inherited_view(tree, self.history.branch) if waiting else None)

    def weigh(self, situate: Callable[[], Situation], plan: Plan, *, summarising: bool = True) -> Decision:
        """Make a decision, with any summary that it has to wait for. None of its edits is logged."""
        written: dict[str, str] = {}
        while True:
            situation = situate()
            summariser = self.summariser if summarising and not situation.aside else None
            made = plan(
                Decision(situation, self.planning), summariser.offer(situation, written) if summariser else None
            )
            if not (summariser and made.needs):
                return made
            written[made.needs.text] = summariser.write(situation, made.needs)

    def decide(self, situate: Callable[[], Situation], plan: Plan) -> Decision:
        """Make a decision and commit it. If another writer gets in first, read what it wrote and decide again."""
        while True:
            made = self.weigh(situate, plan)
            if not made.edits or self._commit(made):
                self.planning, self._layout = made.planning, made.situation.layout
                if self.summariser and made.start:
                    self.summariser.start(made.situation, made.start)
                return made

    def _commit(self, made: Decision) -> bool:
        history = self.history
        known = len(history.tree.edits)
        history.flush()
        try:
            if len(history.tree.edits) == known:
                history.journal.commit(made.edits)
                return True
        except Conflict:
            history.journal.refresh()
        return False
