"""A conversation's log, and the one branch of it that is held in memory."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, count, zip_longest
from operator import ne

from msgspec.structs import replace

from ctxsnip.core.branch import Branch, Step, is_hidden
from ctxsnip.core.codec import Json, Payload, as_value, dumps
from ctxsnip.core.entries import Entry, Header, timestamp
from ctxsnip.core.errors import NotUnderstood
from ctxsnip.core.facts import BYTES_PER_TOKEN, UNREAD, Facts, Part
from ctxsnip.core.ids import digest
from ctxsnip.core.tree import Node, Tree
from ctxsnip.core.view import View
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.markers import taken_off
from ctxsnip.engine import matching
from ctxsnip.engine.layout import Layout
from ctxsnip.session import forks
from ctxsnip.session.journal import Journal
from ctxsnip.session.naming import UNNAMED

Described = list[tuple[Payload, Facts]]
# How many messages from the first changed one may have had a cache marker.
_MARKED = 4
_BREATHE_EVERY = 64
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """As `common_length`, for long lists that differ near their end: comparing lists whole is much quicker."""
    settled = max(0, min(len(one), len(other)) - 6)
    if one[:settled] != other[:settled]:
        settled = 0
    return settled + common_length(one[settled:], other[settled:])


class History:
    def __init__(self, journal: Journal, dialect: Dialect, header: Callable[[], Header]) -> None:
        self.journal, self.dialect, self._header = journal, dialect, header
        self._unnamed = UNNAMED in journal.key
        self.branch = Branch()
        self.layout = Layout(dialect, self.branch)
        # How much of the branch the log holds. What follows came from an errand.
        self._logged = 0
        # The outgoing forms of messages that are about to be attached again.
        self._shown: dict[str, tuple[object, Payload | None, int]] = {}
        self._unlogged_since: float | None = None
        self._freed_under: str | None = None
        # How many of the log's responses the branch has been checked against.
        self._met = 0

    @property
    def tree(self) -> Tree:
        return self.journal.tree

    def record(self, entries: Sequence[Entry]) -> None:
        self.journal.record([self._header(), *entries] if entries and not self.tree.header else entries)

    def describe(self, messages: Sequence[Payload]) -> Described:
        try:
            return [(message, self._facts(as_value(message))) for message in messages]
        except ValueError as error:
            raise NotUnderstood(f"a message is not in the {self.dialect.name} format") from error

    def describe_from(self, start: int, messages: Sequence[Payload]) -> Described:
        """Describe messages that follow the branch's first `start`. One that only lost its marker is known already."""
        described: Described = []
        for message, step in zip_longest(messages, self.branch.steps[start : start + min(len(messages), _MARKED)]):
            marks = len(step.facts.marks) if step else 0
            if marks and isinstance(step.source, bytes) and taken_off(step.source, marks) == message:
                described.append((message, replace(step.facts, marks=())))
                if step.shown and isinstance(shown := step.shown[1], bytes) and (bare := taken_off(shown, marks)):
                    self._shown[step.uuid] = (step.shown[0], bare, step.shown[2])
            else:
                described += self.describe([message])
            if len(described) % _BREATHE_EVERY == 0:
                # Hashing lets go of the interpreter so briefly and so often that a waiting thread never gets it.
                time.sleep(0.0001)
        return described

    def _facts(self, message: Json) -> Facts:
        try:
            return self.dialect.describe(message)
        except MALFORMED as error:
            # With cuts or signed thinking at stake, sending the request untouched would do more harm.
            if isinstance(message, dict) and (self.tree.edits or self.tree.signed or not self.tree.whole):
                return Facts("system", digest(message), len(dumps(message)) // BYTES_PER_TOKEN, fixed=UNREAD)
            raise NotUnderstood(f"a message is not in the {self.dialect.name} format") from error

    def known(self, messages: Sequence[Payload]) -> int:
        """Return how many of these messages the branch begins with."""
        # Another replica may store a response after we have met its messages. They are then taken in afresh.
        late = [uuid for response in self.tree.responses[self._met :] for uuid in response.message_uuids]
        self._met = len(self.tree.responses)
        for step in filter(None, map(self.branch.by_uuid.get, late)):
            if step.response is None:
                self._logged = min(self._logged, step.index)
        return min(self._logged, shared_length(messages, self.branch.sources))

    def attach(self, start: int, described: Described, origin: matching.Origin = "own") -> None:
        """Make the branch its first `start` steps and these, without logging anything."""
        self.branch.truncate(start)
        self._logged = min(self._logged, start)
        matching.extend(
            self.tree, self.branch, described, "stranger" if self._unnamed and origin != "model" else origin
        )
        for uuid, shown in self._shown.items():
            if step := self.branch.by_uuid.get(uuid):
                step.shown = shown
        self._shown = {}

    def inherit(self, described: Described, parent: str, now: float) -> None:
        self.record(forks.inheritance(self.journal, described, parent, timestamp(now)))

    def log(self, now: float, also: Sequence[Entry] = ()) -> None:
        """Record what is new on the branch."""
        start = self._logged
        self.record([*matching.entries_for(self.tree, self.branch, start, timestamp(now)), *also])
        self._logged, self.tree.tip = len(self.branch.steps), self.branch.tip
        position, label = matching.lineage(self.branch)
        if position >= start:
            self.journal.label(label)

    def log_later(self, now: float) -> None:
        """Let the request leave first. Until then only the client holds its new messages, as it did before."""
        self._unlogged_since = now

    def flush(self) -> None:
        if (since := self._unlogged_since) is not None:
            self._unlogged_since = None
            self.log(since)

    def go_to(self, tip: str | None) -> None:
        """Make the branch end at this message of the log."""
        self.branch.truncate(self._logged)
        missing: list[Node] = []
        if tip not in self.branch.by_uuid:
            path = self.tree.path(tip)
            shared = common_length([node.uuid for node in path], [step.uuid for step in self.branch.steps])
            missing = path[shared:]
        else:
            shared = self.branch.by_uuid[tip].index + 1
        self.branch.truncate(shared)
        self._logged = shared
        for node, message in zip(missing, self.read(missing), strict=True):
            facts = self._facts(message)
            response = self.tree.response_of(node.uuid, facts.thinking)
            self.branch.append(Step(node.uuid, message, facts, node.tagged, response))
            self._logged += 1

    def read(self, nodes: Sequence[Node], *, fullest: bool = False) -> Iterator[Json]:
        """Yield messages as the client last sent them, or before it shortened them, less its old cache markers."""
        places = [node.fullest() if fullest else node.versions.get(node.digest) or node.fullest() for node in nodes]
        for message in self.journal.messages(places):
            with suppress(*MALFORMED):
                message = self.dialect.unmarked(message)
            yield message

    def parts(self, message: Json) -> list[Part]:
        try:
            return self.dialect.parts(message)
        except MALFORMED:
            return [Part("other", dumps(message).decode())]

    def read_forms(self, nodes: Sequence[Node]) -> Iterator[list[list[Part]]]:
        """Yield the parts of each form in which a message has been sent, newest first."""
        messages = self.journal.messages([place for node in nodes for place in reversed(node.versions.values())])
        for node in nodes:
            yield [self.parts(next(messages)) for _ in node.versions]

    def unmark(self) -> None:
        """Take the cache markers off the messages in hand, as a client does when it marks a newer one."""
        for step in self.branch.steps:
            if step.facts.marks:
                step.source = self.branch.sources[step.index] = self.dialect.unmarked(as_value(step.source))
                step.facts, step.shown = replace(step.facts, marks=()), None
                self.branch.changed_from = min(self.branch.changed_from, step.index)

    def whole(self) -> "History":
        """Return a history that has freed nothing: this one, or the same log read again."""
        return self if self.tree.whole else self.reread()

    def reread(self) -> "History":
        return History(self.journal.reread(), self.dialect, self._header)

    def free(self, view: View) -> None:
        """Let go of removed messages. Those that a note or an instruction stands on keep their place, emptied."""
        if self.journal.is_behind or view.id == self._freed_under:
            return
        self._freed_under = view.id
        kept, gap = Branch(), False
        hidden = {step for step in self.branch.steps if is_hidden(step, view)}
        for step in hidden:
            keep_typed = bool(step.facts.results) and step.uuid not in view.summarised
            said = step.facts.side == "user" and step.source
            step.source = (said and self.dialect.residue(as_value(step.source), keep_typed=keep_typed)) or {}
        standing = {step for step in self.branch.steps if step.source or step.uuid in view.notes}
        standing |= {other for step in standing for each in step.rounds for other in each.steps}
        for step in self.branch.steps:
            if step in standing:
                step.after_gap, gap = step.after_gap or gap, False
                kept.append(step)
            else:
                gap = True
        live = {*kept.by_uuid, *kept.by_call, *(step.facts.thinking for step in kept.steps)}
        kept.tokens = self.branch.tokens
        self.tree.keep_only(list(kept.by_uuid), live, view)
        self.branch, self.layout, self._logged = kept, Layout(self.dialect, kept), len(kept.steps)
