"""A conversation, for those who only look. All that they get is a value, which later changes do not touch."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace as with_fields
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.conversation.journal import Journal
from ctxsnip.conversation.setup import Setup
from ctxsnip.conversation.state import State
from ctxsnip.core.codec import Json, Payload, as_value, loads
from ctxsnip.core.entries import Boundary, Edit, GivenUp, Header, Response, context_size
from ctxsnip.core.errors import DamagedLog, NoSuchConversation
from ctxsnip.core.facts import CHANGED_LINES, MALFORMED, Head, Part, Side
from ctxsnip.core.ids import short_id
from ctxsnip.core.options import Options
from ctxsnip.core.tools import read_recall
from ctxsnip.core.view import View, relink
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.dialects.text_agents import output_parts
from ctxsnip.engine.layout import Piece, Rules, lay_out, left_of
from ctxsnip.engine.notes import SUMMARY_HEADING
from ctxsnip.engine.recall import recall
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.actions import action_of
from ctxsnip.policy.deeds import deed_of
from ctxsnip.store.base import Store

# What took a message, where no cut of ours did: the client's own compaction, or a rewind.
COMPACTED, REWOUND = "client", "branch"


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """A message's place and fate."""

    uuid: str
    # For a message in view, its nearest ancestor in view.
    parent_uuid: str | None
    side: Side
    timestamp: str
    tokens: int
    typed: bool
    # The first message of its round, if it is in one.
    round_uuid: str
    # The uuid of the boundary that took it, or "client" where the client's own compaction did.
    removed_by: str | None
    cleared: bool
    pinned: bool
    relinked: bool

    @property
    def id(self) -> str:
        return short_id(self.uuid)


class Standing(Struct, frozen=True, kw_only=True):
    """Where a conversation stands, from the log's index alone."""

    key: str
    # Changes with the log.
    version: int
    header: Header | None
    head: Head
    context_tokens: int
    # On every branch.
    messages: int
    responses: list[Response]
    edits: dict[str, Edit]
    # The cuts that led to the present view, oldest first, and those among them that are in force.
    cuts: list[Boundary]
    in_force: list[Boundary]
    # The user's edits that the model gets only once the turn under way has ended. The context's size leaves them out.
    waiting: list[Edit]
    paused: bool
    faults: list[str]
    damage: DamagedLog | None


class Seen(Struct, frozen=True, kw_only=True):
    """A message as the model gets it. Sizes are estimates."""

    payload: Payload
    side: Side
    tokens: int
    # Changes with the content.
    key: str
    # None for what ctxsnip added.
    uuid: str | None = None
    position: int | None = None
    round_uuid: str = ""
    typed: bool = False
    plain_output: bool = False
    thinking_tokens: int = 0
    # It had thinking, which the model no longer gets.
    lost_thinking: bool = False
    pinned: bool = False
    # For a result: by id the tools that its round calls, and on the round's last, whether the model could snip it.
    tools: dict[str, str] = {}
    may_go: bool = False

    def parts(self, dialect: Dialect) -> list[Part]:
        parts = dialect.any_parts(as_value(self.payload))
        return output_parts(parts) if self.plain_output else parts


class ModelView(Struct, frozen=True, kw_only=True):
    messages: list[Seen]
    # In real tokens: the prompt, the window, the prompt without ctxsnip, and the thinking in the prompt.
    size: int
    window: int
    whole_size: int
    thinking: int
    scale: float
    head: Head
    # How many messages the branch has, and whether any edit applies to it.
    branch_length: int
    edited: bool
    can_recall: bool
    given_up: frozenset[GivenUp]
    pending_tokens: int


class Reader:
    def __init__(self, journal: Journal, dialect: Dialect, setup: Setup) -> None:
        self.key, self.dialect = journal.key, dialect
        self._state = State(journal, dialect, setup)

    @classmethod
    def existing(cls, store: Store, key: str, options: Options | None = None) -> Self:
        """Open a log from outside the program that runs it. A damaged one gives what can be read of it."""
        journal, options = Journal(store, key), options or Options()
        journal.refresh()
        tree = journal.tree
        if tree.header is None:
            raise journal.damage or NoSuchConversation(f"There is no conversation at {store.where(key)}.")
        if tree.responses and not options.window:  # whoever ran it may have been told the window
            options = with_fields(options, window=tree.responses[-1].window or None)
        return cls(journal, dialect_named(tree.header.dialect), Setup(options=options))

    @property
    def location(self) -> str:
        return self._state.history.journal.store.where(self.key)

    @property
    def warnings(self) -> list[str]:
        return list(self._state.warnings.given)

    @property
    def damage(self) -> DamagedLog | None:
        return self._state.history.journal.damage

    def version(self) -> int:
        """Return a number that changes with the log, and is zero if there is none. Raises if the store is away."""
        with self._state as history:
            if history.journal.problem and not history.journal.damage:
                raise history.journal.problem
            return history.journal.revision

    def standing(self) -> Standing:
        with self._state as held:
            history = held.whole()
            tree, view = history.tree, history.tree.view_at_tip()
            since, last = 0, None
            for node in reversed(tree.path(tree.tip)):
                if last and node.response is not last:
                    break
                last = node.response
                since += 0 if last and last.output else node.tokens
            edits, waiting = tree.chain(view.id, since=last.view if last else None), []
            if tree.head.manual_thinking and any(map(is_by_hand, edits)):
                sent = self._state.current().view.id
                edits, waiting = tree.chain(sent, since=last.view if last else None), tree.chain(view.id, since=sent)
            return Standing(
                key=self.key,
                version=history.journal.version,
                header=tree.header,
                head=tree.head,
                context_tokens=context_size(last, edits, since) + (0 if last else tree.head.tokens),
                messages=len(tree.nodes),
                responses=list(tree.responses),
                edits=dict(tree.edits),
                cuts=[edit for edit in tree.chain(view.id) if isinstance(edit, Boundary)],
                in_force=tree.boundaries(view.id),
                waiting=waiting,
                paused=tree.paused,
                faults=[fault.text for fault in tree.faults],
                damage=history.journal.damage,
            )

    def records(self, *, branches: bool = False) -> list[Record]:
        """Return the whole history, without reading a message. `branches` adds what was rewound or retried."""
        with self._state as history:
            tree = history.whole().tree
            view, (earlier, path) = tree.view_at_tip(), tree.ancestors(tree.tip)
            gone = view.removed | view.summarised | dict.fromkeys((node.uuid for node in earlier), COMPACTED)
            moved = relink(
                {node.uuid: node.parent for node in path}, gone, (n.uuid for n in path if n.uuid not in gone)
            )
            nodes = [*earlier, *path]
            if branches and len(nodes) < len(tree.nodes):
                gone |= dict.fromkeys(tree.nodes.keys() - {node.uuid for node in nodes}, REWOUND)
                nodes = list(tree.nodes.values())
            if len(nodes) > len(path):
                nodes.sort(key=lambda node: node.order)
            return [
                Record(
                    uuid=node.uuid,
                    parent_uuid=moved.get(node.uuid, node.parent),
                    side=node.side,
                    timestamp=node.timestamp,
                    tokens=node.tokens,
                    typed=node.typed,
                    round_uuid=node.round,
                    removed_by=gone.get(node.uuid),
                    cleared=node.uuid in view.cleared,
                    pinned=node.uuid in view.pinned,
                    relinked=node.uuid in moved,
                )
                for node in nodes
            ]

    def read(self, records: Sequence[Record]) -> Iterator[Json]:
        """Yield these records' messages from the log, from before any shortening by the client."""
        with self._state as history:
            whole = history.whole()
            return whole.read([whole.tree.nodes[record.uuid] for record in records], fullest=True)

    def parts(self, records: Sequence[Record]) -> Iterator[list[tuple[Part, bool]]]:
        """Yield the parts of each record's message, each with whether the model still gets it."""
        with self._state as history:
            tree = history.whole().tree
            view = tree.view_at_tip()
        for record, message in zip(records, self.read(records), strict=True):
            parts, left = self.dialect.any_parts(message), []
            parts = output_parts(parts) if tree.nodes[record.uuid].plain_output else parts
            if record.removed_by is None:
                cleared = view.cleared.get(record.uuid, {})
                lines = self.dialect.changed_lines(message) if CHANGED_LINES in cleared else ()
                whole = (part for part in parts if not any(each.text in part.text for each in lines))
                kept = [part for part in whole if part.kind == "call" or part.call_id not in cleared]
                yield [(part, part in kept) for part in parts]
                continue
            # A lone part leaves something only where a client has marked that with a tag.
            mixed = len(parts) > 1 or (not record.typed and any("<" in part.text for part in parts))
            if record.side == "user" and view.hides(record.uuid) and mixed:
                with suppress(*MALFORMED):
                    residue = left_of(self.dialect, message, view, record.uuid, in_round=bool(record.round_uuid))
                    left = self.dialect.parts(residue) if residue else []
            yield [(part, part in left) for part in parts]

    def lines(self) -> list[Json]:
        store = self._state.history.journal.store
        return [loads(line.decode("utf-8-sig")) for line in store.read(self.key) if line.strip()]

    def recall(self, arguments: Any, *, everywhere: bool = False) -> str:
        """Return what the model's `recall` would. With `everywhere`, a query also searches what is in view."""
        with self._state as held:
            history = held.whole()
            earlier, path = history.tree.ancestors(history.tree.tip)
            if everywhere:
                earlier, path = [*earlier, *path], []
            view, asked = history.tree.view_at_tip(), read_recall(arguments)
            return recall(
                earlier, path, view, lambda: self._state.current().layout, history.read_forms, deed_of, *asked
            ).text

    def size(self) -> int:
        """Return the size of the model's view: the last reported usage, corrected by what has come and gone since."""
        with self._state:
            return self._state.current().size

    def model_view(self, *, include_snipped: bool = False, exported: bool = False, note: str = "") -> ModelView:
        """Return the messages as the model gets them.

        `include_snipped` skips the snips, but not a compaction. An `exported` view is for going on without ctxsnip.
        A `note` stands where the first thing was cut.
        """
        with self._state:
            if include_snipped:
                self._state.unfree()
            now = self._state.current(waiting=exported)
            thinking, view = now.layout.end.thinking_tokens, now.view.without_snips() if include_snipped else now.view
            view = _with_note(now, view, note) if note else view
            if exported:
                # Nothing will answer to what we added, and all thinking is bound to the tags and tools of its time.
                view, rules = with_fields(view, nudges={}, pointers={}), Rules(head_untouched=False)
                now = replace(now, view=view, layout=lay_out(self.dialect, now.branch, view, rules, lambda *_: None))
            elif view is not now.view:
                now = now.under(view)
            return ModelView(
                messages=[_seen(now, piece) for piece in now.layout.pieces],
                size=now.size,
                window=now.window,
                whole_size=round((now.head.tokens + now.branch.tokens) * now.scale),
                thinking=round((thinking if exported else now.layout.end.thinking_tokens) * now.scale),
                scale=now.scale,
                head=now.head,
                branch_length=len(now.branch.messages),
                edited=view.id is not None,
                can_recall=now.can_recall,
                given_up=frozenset(view.refused),
                pending_tokens=sum(snip.tokens for snip in now.pending),
            )


def is_by_hand(edit: Edit) -> bool:
    return edit.snip_metadata.trigger == "user"


def paths_in(call: Part) -> tuple[str, ...]:
    """Return the files that a call shows or edits, unless it is a command, which says more than they do."""
    action = action_of(call)
    return () if action.kind == "shell" else action.paths


def summary_in(cut: Boundary) -> str:
    """Return the summary that a cut put in place of its messages, if it did."""
    notes = cut.snip_metadata.notes.values() if cut.snip_metadata.trigger in ("collapse", "autocompact") else ()
    return "\n".join(note.removeprefix(SUMMARY_HEADING).strip() for note in notes if note)


def _with_note(situation: Situation, view: View, text: str) -> View:
    for message in situation.branch.messages:
        if view.hides(message.uuid) or message.uuid in view.cleared or message.uuid in view.notes:
            first = message.rounds[0].messages[0].uuid if message.rounds else message.uuid
            return with_fields(view, notes=view.notes | {first: f"{view.notes.get(first, '')}\n{text}".lstrip()})
    return view


def _seen(situation: Situation, piece: Piece) -> Seen:
    if (message := piece.message) is None:
        return Seen(payload=piece.payload, side=piece.side, tokens=piece.tokens, key=piece.key)
    first = message.rounds[0] if message.rounds else None
    is_last = first is not None and first.messages[-1] is message
    tools = (
        {call.id: call.name for each in message.rounds for call in each.calls}
        if piece.side != "assistant" or message.facts.results
        else {}
    )
    return Seen(
        payload=piece.payload,
        side=piece.side,
        tokens=piece.tokens,
        key=piece.key,
        uuid=message.uuid,
        position=message.index,
        round_uuid=first.messages[0].uuid if first else "",
        typed=message.facts.typed,
        # With our tag at its end, a subagent's report no longer reads as a tool's.
        plain_output=bool(
            message.facts.plain_output or (message.facts.output and not (message.facts.typed or message.facts.results))
        ),
        thinking_tokens=piece.tokens - message.facts.tokens if piece.side == "assistant" else 0,
        lost_thinking=bool(message.facts.thinking and piece.patch),
        pinned=message.uuid in situation.view.pinned,
        tools=tools,
        may_go=bool(first and tools and is_last and not situation.why_kept(first, "model")),
    )
