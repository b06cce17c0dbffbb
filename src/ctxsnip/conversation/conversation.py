"""The one object that every front door drives.

request = conversation.begin(fields, messages)   # None: send it as it came
request.refused(status, text)                    # the request to try next, or the refusal to give back
request.saw(calls); request.answer(...); request.finish(reply)
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar

from msgspec.structs import replace

from ctxsnip.conversation import calls, overruling, sending
from ctxsnip.conversation.failures import or_untouched
from ctxsnip.conversation.journal import Journal
from ctxsnip.conversation.outcomes import Outlook, Pinned, Snipped, Taken, Undone
from ctxsnip.conversation.reader import Reader
from ctxsnip.conversation.request import Hiding, Request
from ctxsnip.conversation.retries import Attempt
from ctxsnip.conversation.sending import Asked
from ctxsnip.conversation.setup import Setup as Setup
from ctxsnip.conversation.shadow import Shadow
from ctxsnip.conversation.state import HINTED_KINDS as HINTED_KINDS
from ctxsnip.conversation.summariser import Summarise as Summarise
from ctxsnip.core.branch import Message
from ctxsnip.core.codec import Json, Payload
from ctxsnip.core.entries import Boundary, Event, Header, OwnCall, seconds
from ctxsnip.core.errors import CtxsnipError, NotUnderstood
from ctxsnip.core.facts import MALFORMED, Answer, Facts, Head
from ctxsnip.core.tools import by_hand, own_tools
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.engine import snip
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.decision import Decision
from ctxsnip.store.base import Store
from ctxsnip.store.memory import MemoryStore

# Who sees to our tools. "client": it declares and runs them. "add": we declare them, and it runs them. "hide": we do
# both, and it never knows. "hide, last only": and of a reply with hidden calls it gets only the last words.
Tools = Literal["client", "add", "hide", "hide, last only"]
_Told = TypeVar("_Told")
_SAVED_WITHIN = 10

# Bytes held for each estimated token (the body, its messages, and their outgoing forms) and for each message.
_BYTES_A_TOKEN, _BYTES_A_MESSAGE, _BYTES_EACH = 11, 2500, 250_000


class Conversation(Reader):
    def __init__(self, journal: Journal, dialect: Dialect, setup: Setup) -> None:
        super().__init__(journal, dialect, setup)
        self.warn = self._state.warn
        self._set_shadow()
        if setup.headless and not journal.damage:
            self._state.history.go_to(journal.tree.tip)
            self._state.free()

    def _set_shadow(self) -> None:
        options = self._state.setup.options
        self._state.shadow = Shadow(self.dialect, options) if options.shadow else None

    @classmethod
    def open(cls, store: Store, key: str, dialect: Dialect, setup: Setup) -> Self:
        """Resume a log, or start one in this dialect. One that exists keeps its own."""
        journal = Journal.opened(store, key, replicated=setup.replicated)
        return cls(journal, dialect_named(header.dialect) if (header := journal.tree.header) else dialect, setup)

    @property
    def header(self) -> Header | None:
        """None until something has been logged."""
        return self._state.history.tree.header

    # Requests

    def begin(
        self,
        fields: Mapping[str, Any],
        messages: Sequence[Payload] | None,
        *,
        aside: bool = False,
        tools: Tools = "client",
        long_window: bool = False,
        windows: Mapping[str, int] | None = None,
        log_later: bool = False,
    ) -> Request | None:
        """Return the request to send, or None if it should go as it came. Raises StoreUnavailable and PastLimit.

        `fields` are the dialect's `head_fields`, each a value or its JSON. A headless conversation takes no
        `messages`. `windows` are those that the server states, by model, with "" for any other. With `log_later`, the
        caller calls `flush` once the request has left.
        """
        state = self._state

        def attempt() -> Request | None:
            if state.take_up_settings():
                self._set_shadow()
            with state as history:
                declared = state.declared(
                    fields, messages or (), add=tools != "client", long_window=long_window, windows=windows or {}
                )
                asked, hiding = Asked(declared, messages, aside), None
                if declared.added:
                    bare = Asked(declared.bare, None if messages is None else list(messages), aside)
                    asked = bare if sending.goes_bare(state, bare) else replace(asked, bare=bare)
                if messages is not None and asked.bare and tools.startswith("hide"):
                    spliced, place = state.splicer.splice(history, messages, declared.head)
                    asked = replace(asked, messages=spliced)
                    hiding = Hiding(place, len(spliced), last_only=tools != "hide")
                if (sent := sending.start(state, asked, log_later=log_later)) is None:
                    return None
                held = None if messages is None else list(state.history.branch.sources)
                return Request(state, Attempt.first(replace(asked, messages=held), sent), hiding)

        def afresh_if_it_fails() -> Request | None:
            try:
                return attempt()
            except (CtxsnipError, RecursionError):
                raise
            except Exception:
                # What we hold in memory may be to blame. The log has every cut, so start again from that.
                with state.lock:
                    state.start(state.history.journal.reread())
                    return attempt()

        # A headless caller has no messages of its own to fall back on.
        return afresh_if_it_fails() if messages is None else or_untouched(afresh_if_it_fails, state.warn)

    @property
    def is_quick(self) -> bool:
        """Whether a little work on it would wait for neither another thread nor a network."""
        state = self._state
        if state.history.journal.store.shared or not state.lock.acquire(blocking=False):
            return False
        state.lock.release()
        return True

    def flush(self) -> None:
        """Log what was left for later. Whoever else holds the lock has done so already, so never wait."""
        if self._state.lock.acquire(blocking=False):
            try:
                self._state.history.flush()
            finally:
                self._state.lock.release()

    def add(self, messages: Sequence[Json]) -> None:
        """Hand messages over to a headless conversation."""
        with self._state as history:
            fresh = history.describe(messages)
            history.go_to(history.tree.tip)
            # Once it was logged, the provider would refuse every later request.
            if fresh and not history.branch.messages and fresh[0][1].side == "user" and fresh[0][1].results:
                raise CtxsnipError(
                    "A conversation cannot begin with a tool's result, so nothing was added. If its call was "
                    "forgotten, leave the result out."
                )
            if any(facts.breakpoints for _, facts in fresh):
                history.drop_breakpoints()
            head = history.tree.head if history.tree.head.tools else Head(tools=("snip", "recall"), added_tools=True)
            sending.take(self._state, len(history.branch.messages), fresh, head)

    def load(self, saved: Sequence[tuple[str, Json, Facts, float]], events: Sequence[Event], *, readable: bool) -> None:
        """Take over a history that another program kept: each message's uuid, content, description and time.

        It continues what was loaded before. One that is not `readable` holds no second copy, for showing or recall.
        """
        with self._state as history:
            history.load(
                [(Message(uuid, value, facts), at) for uuid, value, facts, at in saved], events, readable=readable
            )

    # Calls whose request is not at hand

    @property
    def tools(self) -> dict[str, str]:
        """Our tools, as the last logged request declared them."""
        return own_tools(self._state.history.tree.head.tools)

    def calls_with_id(self, call_id: str) -> list[OwnCall]:
        with self._state as history:
            return list(history.tree.calls.get(call_id, {}).values())

    def waiting_calls(self, label: str) -> list[OwnCall]:
        with self._state:
            return calls.waiting(self._state, label)

    def awaited_call(self, tool: str, arguments: Any, call_id: str) -> OwnCall | None:
        with self._state:
            return calls.awaited(self._state, tool, arguments, call_id)

    def is_answered(self, call: OwnCall) -> bool:
        return call.answer_uuid not in self._state.history.tree.waiting

    def answer(self, call: OwnCall) -> Answer:
        with self._state:
            return calls.answer(self._state, call)

    def answer_latest(self, tool: str, arguments: Any, call_id: str) -> Answer:
        with self._state:
            return calls.answer(self._state, calls.latest(self._state, tool, arguments, call_id))

    # For the pool

    @property
    def weight(self) -> int:
        """About how many bytes it holds."""
        history = self._state.history
        return _BYTES_EACH + history.branch.tokens * _BYTES_A_TOKEN + len(history.tree.nodes) * _BYTES_A_MESSAGE

    @property
    def responses(self) -> int:
        return self._state.history.tree.answered

    @property
    def owes(self) -> bool:
        """Some of its entries are in memory only."""
        return self._state.history.journal.owes

    def forget(self) -> list[str]:
        """Delete all that is stored of it, and return the logs that there were. A further request starts a new one."""
        forgotten = self._state.forget()
        self._set_shadow()
        return forgotten

    def catch_up(self) -> None:
        """Store whatever is waiting, if the store takes it now."""
        with self._state as history:
            history.journal.catch_up()

    # By hand. With `dry_run`, each returns what it would do, and logs nothing.

    def snip(self, start: str | None, end: str | None, ids: Sequence[str] | str, *, dry_run: bool = False) -> Snipped:
        """Remove a range, or the rounds with these ids, as the model would but at once."""
        wanted = by_hand(start, end, ids)
        with self._state as history:
            unfree = snip.lacks_an_end(history.branch, wanted)
        return self._by_hand(lambda made: overruling.snip(made, wanted), unfree=unfree, dry_run=dry_run)

    def tidy(self, budget: int | None = None, *, dry_run: bool = False) -> Boundary | None:
        """Cut what is stale, whatever that costs, and go on down to `budget` tokens as far as anything may go."""
        return self._by_hand(lambda made: overruling.tidy(made, budget), unfree=False, dry_run=dry_run)

    def undo(self, name: str | None, *, dry_run: bool = False) -> Undone:
        """Undo the boundary with this uuid, uuid prefix or short id; by default the latest."""
        return self._by_hand(lambda made: overruling.undo(made, name), unfree=True, dry_run=dry_run)

    def pin(self, names: Sequence[str], *, pinned: bool = True, dry_run: bool = False) -> Pinned:
        """Pin or unpin whole rounds by their ids, and files by their paths. What was removed comes back."""
        return self._by_hand(lambda made: overruling.pin(made, names, pinned=pinned), unfree=True, dry_run=dry_run)

    def pause(self, paused: bool = True) -> bool:
        """Make no more cuts unless the window forces one, or resume. Return False if that was so already."""
        return self._by_hand(lambda made: overruling.pause(made, paused=paused), unfree=False, dry_run=False)

    def outlook(self) -> Outlook:
        """Weigh the history, which takes about as long as a cut."""
        return self._by_hand(lambda made: (made, overruling.outlook(made)), unfree=False, dry_run=True)

    def taken_by(self, cuts: Sequence[Boundary]) -> list[Taken]:
        return self._by_hand(lambda made: (made, overruling.taken(made.situation, cuts)), unfree=True, dry_run=True)

    def last_heard(self) -> float:
        """Return a time after which no prompt of the client's can have come through us."""
        with self._state as history:
            tree = history.tree
            tip = tree.nodes.get(tree.tip or "")
            times = [seconds(each.timestamp) for each in (tip, *tree.responses[-1:]) if each]
            # While a request is under way, a client may save its prompt a little after we have logged it.
            return max(times, default=0.0) + (0 if tip and tip.response else _SAVED_WITHIN)

    def rehearsal(self) -> Self:
        """Return a copy in memory, on which several changes can be tried one after another."""
        with self._state as history:
            store = MemoryStore()
            store.append(self.key, list(history.journal.store.read(self.key)), 0)
            return self.open(store, self.key, self.dialect, dataclasses.replace(self._state.setup, announces=False))

    def _by_hand(self, plan: Callable[[Decision], tuple[Decision, _Told]], *, unfree: bool, dry_run: bool) -> _Told:
        state, told = self._state, list[_Told]()

        def now() -> Situation:
            try:
                return state.current(waiting=True)
            except MALFORMED as error:
                raise NotUnderstood(
                    f"A message in {self.location} is not in the {self.dialect.name} format."
                ) from error

        def planned(made: Decision, _: object) -> Decision:
            made, outcome = plan(made)
            told.append(outcome)
            return made

        with state:
            if unfree:
                state.unfree()
            (state.weigh if dry_run else state.decide)(now, planned)
        return told[-1]
