"""A conversation's log, and the one branch of it that is held in memory."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, zip_longest

from msgspec import Raw
from msgspec.structs import replace

from ctxsnip.conversation.journal import Journal
from ctxsnip.core.branch import Branch, Message, is_hidden
from ctxsnip.core.codec import Json, Payload, as_value, common_length, dumps, shared_length
from ctxsnip.core.cost import inherited
from ctxsnip.core.entries import Entry, Event, Header, MessageEntry, timestamp
from ctxsnip.core.errors import NotUnderstood, StoreUnavailable
from ctxsnip.core.facts import BYTES_PER_TOKEN, MALFORMED, UNREAD, Facts, Part
from ctxsnip.core.ids import digest
from ctxsnip.core.options import Options
from ctxsnip.core.tree import Node, Tree
from ctxsnip.dialects import authors, text_agents
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.breakpoints import taken_off
from ctxsnip.engine import identity
from ctxsnip.engine.layout import left_of
from ctxsnip.engine.situation import inherited_view
from ctxsnip.store.base import key_for

Described = list[tuple[Payload, Facts]]
_BREATHE_EVERY, _LATEST = 64, 16
_MOST_RELATED = 12


class History:
    def __init__(
        self,
        journal: Journal,
        dialect: Dialect,
        header: Callable[[], Header],
        options: Options,
        *,
        shared: bool,
    ) -> None:
        self._options = options
        self.journal, self.tree, self.dialect, self._header = journal, journal.tree, dialect, header
        # Strangers may be in it too.
        self.is_shared = shared
        self.branch = Branch()
        # How much of the branch the log holds. What follows came from an aside.
        self._logged = 0
        self._unlogged_since: float | None = None
        self._freed_under: str | None = None
        # How many of the log's responses the branch has been checked against.
        self._met = 0

    def record(self, entries: Sequence[Entry]) -> None:
        self.journal.record([self._header(), *entries] if entries and not self.tree.header else entries)

    def describe(self, messages: Sequence[Payload]) -> Described:
        return [(message, self._facts_of(message)) for message in messages]

    def _facts_of(self, message: Payload, held: Message | None = None) -> Facts:
        """A client sends a reply back in bytes of its own, but mostly with the very content that is `held`."""
        try:
            value = as_value(message)
            return held.facts if held and held.source == value else self._facts(value)
        except ValueError as error:
            raise NotUnderstood(f"a message is not in the {self.dialect.name} format") from error

    def what_is_new(self, messages: Sequence[Payload]) -> tuple[int, Described]:
        """Return how many of these messages the branch begins with, and the rest, described."""
        known = self._known(messages)
        return known, self._describe_from(known, messages[known:])

    def _describe_from(self, start: int, payloads: Sequence[Payload]) -> Described:
        """Describe messages that follow the branch's first `start`. One that at most lost a breakpoint is known."""
        described: Described = []
        for payload, held in zip_longest(payloads, self.branch.messages[start : start + len(payloads)]):
            count = len(held.facts.breakpoints) if held else 0
            if held and held.source == payload:
                described.append((payload, held.facts))
            elif count and isinstance(held.source, bytes) and taken_off(held.source, count) == payload:
                described.append((payload, replace(held.facts, breakpoints=())))
            else:
                described.append((payload, self._facts_of(payload, held)))
            if len(described) % _BREATHE_EVERY == 0:
                # Hashing lets go of the interpreter so briefly and so often that a waiting thread never gets it.
                time.sleep(0.0001)
        return described

    def _facts(self, message: Json) -> Facts:
        try:
            return authors.as_declared(self.dialect.describe(message), self._options)
        except MALFORMED as error:
            # With cuts or signed thinking at stake, sending the request untouched would do more harm.
            if isinstance(message, dict) and (self.tree.edits or self.tree.signed or not self.tree.whole):
                return Facts("system", digest(message), len(dumps(message)) // BYTES_PER_TOKEN, fixed=UNREAD)
            raise NotUnderstood(f"a message is not in the {self.dialect.name} format") from error

    def _known(self, messages: Sequence[Payload]) -> int:
        """Return how many of these messages the branch begins with."""
        # Another replica may store a response after we have met its messages. They are then taken in afresh.
        late = [uuid for response in self.tree.responses[self._met :] for uuid in response.message_uuids]
        self._met = len(self.tree.responses)
        for message in filter(None, map(self.branch.by_uuid.get, late)):
            if message.response is None:
                self._logged = min(self._logged, message.index)
        known = min(self._logged, shared_length(messages, sources := self.branch.sources))
        if known and not isinstance(messages[0], bytes):
            # A reply is held as the model gave it. The client's own copy of it compares by its address.
            sources[max(0, known - _LATEST) : known] = messages[max(0, known - _LATEST) : known]
        return known

    def attach(self, start: int, described: Described, whose: identity.Whose = "own") -> None:
        """Make the branch its first `start` messages and these, without logging anything."""
        self.branch.truncate(start)
        self._logged = min(self._logged, start)
        last = self.branch.messages[-1].facts if self.branch.messages else None
        called = text_agents.has_called(each.facts for each in self.branch.by_call.values())
        typed = (message.index for message in self.branch.messages if message.facts.typed)
        identity.extend(
            self.tree,
            self.branch,
            text_agents.recognise(
                self.dialect, self._options, self.branch.sources, last, described, called=called, typed=typed
            ),
            "stranger" if self.is_shared and whose != "model" else whose,
            self._echoes,
        )

    def _echoes(self, node: Node, message: Payload, facts: Facts) -> bool:
        version, place = next(iter(node.versions.items()))
        first = self._unredacted(node, version) or next(self.journal.messages([place]))
        reply, echo = self.dialect.any_parts(first), self.dialect.any_parts(as_value(message))
        return spoken(reply) == spoken(echo) if facts.calls else text_agents.rewrites(reply, echo)

    def inherit(self, described: Described, parent: str, forked_from: str, now: float) -> None:
        summary = next((each for each in reversed(described) if each[1].summary), None)
        original = ""
        if summary and not self.is_shared:
            name = forked_from
            # Anybody could type a summary's words, but not the reply that is kept with it.
            if not name and any(facts.side == "assistant" for _, facts in described):
                name = authors.summarised_in(self.dialect.any_parts(as_value(summary[0])))
            original = name and key_for(name)
        entries = _inheritance(self.journal, described, (parent, original), timestamp(now))
        inherited = (entry.digest for entry in entries if isinstance(entry, MessageEntry))
        if summary and original and not self.tree.nodes and summary[1].digest not in inherited:
            entries = self._summarised(original, summary[1], described, timestamp(now)) or entries
        self.record(entries)

    def _summarised(self, original: str, summary: Facts, described: Described, stamp: str) -> list[Entry]:
        """A fork made just after a compaction shares no summary with the original's log, so it takes what came before.

        Its summary then replaces that, as it would have in the original.
        """
        store = self.journal.store
        try:
            source = History(Journal(store, original), self.dialect, self._header, self._options, shared=False)
            source.journal.refresh()
            tree = source.tree
            # If the original has gone on since, its own copy of the summary tells where it stood.
            copy = next((node for node in tree.nodes.values() if summary.digest in node.versions), None)
            tip = next(reversed(copy.continues), None) if copy else tree.tip
            said = {version for node in tree.path(tip) for version in node.versions}
            # With a reply of its own, it may have parted from the original long before this summary.
            has_own = any(facts.side == "assistant" and facts.digest not in said for _, facts in described)
            if has_own or not (said and tree.header and tree.header.dialect == self.dialect.name):
                return []
            source.go_to(tip)
            return [] if self.journal.refresh() else _copied(source.journal, source.branch, stamp, named=True)
        except StoreUnavailable:
            if store.shared:
                raise
            return []

    def load(self, saved: Sequence[tuple[Message, float]], events: Sequence[Event], *, readable: bool) -> None:
        """Make the branch these messages, under their own uuids and times. What it had before, they continue."""
        runs = groupby(self.branch.by_uuid, key={message.uuid for message, _ in saved}.__contains__)
        replaced = tuple([*uuids][-1] for is_carried, uuids in runs if not is_carried)
        self.branch.truncate(0)
        entries = []
        for message, at in saved:
            self.branch.append(message)
            continues = () if message.index else replaced
            entries.append(identity.entry_for(self.branch, message, timestamp(at), continues, held=not readable))
        self.record([*entries, *events])
        for message in self.branch.messages:
            message.response = self.tree.response_of(message.uuid)
        self._logged, self.tree.tip = len(saved), self.branch.tip

    def log(self, now: float, also: Sequence[Entry] = ()) -> None:
        """Record what is new on the branch."""
        start = self._logged
        self.record(
            [
                *identity.entries_for(self.tree, self.branch, start, timestamp(now), among_strangers=self.is_shared),
                *also,
            ]
        )
        self._logged, self.tree.tip = len(self.branch.messages), self.branch.tip
        position, label = identity.lineage(self.branch)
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
            shared = common_length([node.uuid for node in path], [message.uuid for message in self.branch.messages])
            missing = path[shared:]
        else:
            shared = self.branch.by_uuid[tip].index + 1
        self.branch.truncate(shared)
        self._logged = shared
        for node, value in zip(missing, self.read(missing), strict=True):
            facts = self._facts(value)
            facts = text_agents.as_output(facts, node.plain_output) if node.plain_output else facts
            facts = text_agents.as_fleeting(facts) if node.fleeting else facts
            response = self.tree.response_of(node.uuid, facts.thinking)
            self.branch.append(Message(node.uuid, value, facts, node.tagged, response))
            self._logged += 1

    def read(self, nodes: Sequence[Node], *, fullest: bool = False) -> Iterator[Json]:
        """Yield messages as the client last sent them, less its old breakpoints.

        The `fullest` form, from before the client shortened one, is for showing, and so is always the log's own.
        """
        places = [node.fullest() if fullest else node.versions.get(node.digest) or node.fullest() for node in nodes]
        for node, stored in zip(nodes, self.journal.messages(places), strict=True):
            message = stored if fullest else self._unredacted(node, node.digest) or stored
            with suppress(*MALFORMED):
                message = self.dialect.without_breakpoints(message)
            yield message

    def _unredacted(self, node: Node, version: str) -> Json | None:
        held = self.journal.redaction and self.journal.redaction.messages.get((node.uuid, version))
        return as_value(held) if held else None

    def read_forms(self, nodes: Sequence[Node]) -> Iterator[list[list[Part]]]:
        """Yield the parts of each form in which a message has been sent, newest first."""
        messages = self.journal.messages([place for node in nodes for place in reversed(node.versions.values())])
        for node in nodes:
            forms = [self.dialect.any_parts(next(messages)) for _ in node.versions]
            yield list(map(text_agents.output_parts, forms)) if node.plain_output else forms

    def drop_breakpoints(self) -> None:
        """Take the breakpoints off the messages in hand, as a client does when it sets a newer one."""
        for message in self.branch.messages:
            if message.facts.breakpoints:
                bare = self.dialect.without_breakpoints(as_value(message.source))
                self.branch.rewrite(message, bare, replace(message.facts, breakpoints=()))

    def whole(self) -> "History":
        """Return a history that has freed nothing: this one, or the same log read again."""
        return self if self.tree.whole else self.reread()

    def reread(self) -> "History":
        return History(self.journal.reread(), self.dialect, self._header, self._options, shared=self.is_shared)

    def free(self) -> None:
        """Let go of what the last response no longer saw. Edits since then may yet be refused, so they free nothing.

        Messages that a note or an instruction stands on keep their place, emptied.
        """
        messages = self.branch.messages
        response = next((message.response for message in reversed(messages) if message.response), None)
        if response is None or response.view == self._freed_under or not self.journal.allows("cut"):
            return
        since = self.tree.chain(inherited_view(self.tree, self.branch).id, since=response.view)
        if any(edit.snip_metadata.undoes or edit.snip_metadata.pinned_uuids for edit in since):
            return  # the user has brought some of it back
        view, self._freed_under = self.tree.view(response.view), response.view
        kept, gap = Branch(), False
        for message in [message for message in messages if is_hidden(message, view)]:
            said, in_round = message.facts.side == "user" and message.source, bool(message.rounds)
            left = said and left_of(self.dialect, as_value(message.source), view, message.uuid, in_round=in_round)
            message.source = left or {}
        standing = {message for message in messages if message.source or message.uuid in view.notes}
        standing |= {other for message in standing for each in message.rounds for other in each.messages}
        for message in messages:
            if message in standing:
                message.after_gap, gap = message.after_gap or gap, False
                kept.append(message)
            else:
                gap = True
        live = {*kept.by_uuid, *kept.by_call, *(message.facts.thinking for message in kept.messages)}
        kept.tokens, kept.thinking_tokens = self.branch.tokens, self.branch.thinking_tokens
        self.tree.keep_only(list(kept.by_uuid), live, view)
        self.branch, self._logged = kept, len(kept.messages)
        if self.journal.redaction:
            self.journal.redaction.keep_only(live, view)


def spoken(parts: Iterable[Part]) -> str:
    """Write out a reply's words and calls in a form that outlasts a client's tidying: no ids, and no white space."""
    parts = list(parts)
    words = "".join(word for part in parts if part.kind == "text" for word in part.text.split())
    calls = (
        f" {part.name} {digest(part.arguments or part.text.strip(' {}'))}" for part in parts if part.kind == "call"
    )
    return words + "".join(calls)


def _inheritance(journal: Journal, described: Described, named: Sequence[str], stamp: str) -> list[Entry]:
    """A conversation that starts with another's history inherits the cuts of the part that they share.

    Return the entries that make an empty log stand on its own as such a fork. There are none if it is no fork.
    `named` are the logs that the client has said it comes from.
    """
    own = Branch()
    # The label depends on nothing after the first reply.
    replies = (at for at, (_, facts) in enumerate(described, 1) if facts.side == "assistant" and not facts.silent)
    identity.extend(Tree(), own, described[: next(replies, None)])
    _, label = identity.lineage(own)
    best: tuple[int, Journal, Branch] | None = None
    try:
        # The original is likely to be the oldest, and the last one that was worked on among the newest.
        related = journal.store.labelled(label) if label else []
        for key in dict.fromkeys(
            [*filter(related.__contains__, named), *related[:_MOST_RELATED], *related[: -_MOST_RELATED - 1 : -1]]
        ):
            other, branch = Journal(journal.store, key), Branch()
            other.refresh()
            identity.extend(other.tree, branch, described, "stranger")
            shared = max((message.index + 1 for message in branch.messages if message.response), default=0)
            if shared > (best[0] if best else 0):
                best = shared, other, branch
            if branch.rounds and branch.rounds[-1].response:
                break
        # Another replica may have begun this very log in the meantime.
        if best and not journal.refresh():
            return _copied(best[1], best[2], stamp, named=best[1].key in named)
    except StoreUnavailable:
        # Going on would log the fork for good without its cuts.
        if journal.store.shared and own.rounds:
            raise
    return []


def _copied(source: Journal, branch: Branch, stamp: str, *, named: bool) -> list[Entry]:
    tree = source.tree
    branch.truncate(max(message.index + 1 for message in branch.messages if message.uuid in tree.nodes))
    # Others may have had the same summary and the same reply to it.
    proven = named or any(
        identity.proves(tree, tree.nodes.get(each.uuid), each.facts) or tree.signed.get(each.facts.thinking)
        for each in branch.messages
    )
    messages = [
        replace(entry, timestamp=node.timestamp, continues=node.continues if proven else ())
        if (node := tree.nodes.get(entry.uuid))
        else entry
        for entry in identity.entries_for(Tree(), branch, 0, stamp)
    ]
    # What a compaction replaced comes along too, so that recall still reaches it.
    earlier: dict[str, Node] = {}
    for link in (link for entry in messages for link in entry.continues):
        for nodes in tree.ancestors(link):
            earlier |= {node.uuid: node for node in nodes if node.uuid not in branch.by_uuid}
    contents = source.messages([next(iter(node.versions.values())) for node in earlier.values()])
    replaced = [
        MessageEntry(
            node.side, node.uuid, node.parent, node.timestamp, next(iter(node.versions)), node.tokens,
            round_uuid=node.round, typed=node.typed, continues=node.continues, message=Raw(dumps(content)),
        )
        for node, content in zip(earlier.values(), contents, strict=True)
    ]  # fmt: skip
    responses = {message.response.uuid: message.response for message in branch.messages if message.response}
    views = dict.fromkeys([*(response.view for response in responses.values()), inherited_view(tree, branch).id])
    edits = {edit.uuid: edit for view in views for edit in tree.chain(view)}
    snips = [pending for pending in tree.snips.values() if pending.call_id in branch.by_call]
    paid = [replace(each, inherited=True, tally=inherited(each.tally)) for each in responses.values()]
    return [*replaced, *messages, *edits.values(), *paid, *snips]
