"""What a log says, folded into lookups. It holds where each message lies, never the message.

Invariants:
- A response remembers the view that it was made under, and its descendants start from that view.
- An edit applies only on top of the view that it was made on, in a history that holds the message it was made at.
- Folding an entry twice changes nothing, so two writers may record the same message.
"""

from collections.abc import Container, Iterable

from msgspec import Struct

from ctxsnip.core.entries import (
    Boundary,
    Change,
    Edit,
    Entry,
    Fault,
    HeadChange,
    Header,
    HiddenRound,
    MessageEntry,
    OwnCall,
    PendingSnip,
    Recalled,
    Response,
    Summary,
)
from ctxsnip.core.facts import Head, PlainOutput, Side
from ctxsnip.core.view import View

# A line's start and end in the log, or the line itself while the store cannot take it.
Place = tuple[int, int] | bytes
_SUMMARIES_KEPT = 16


class Node(Struct, eq=False, kw_only=True):
    uuid: str
    side: Side
    timestamp: str
    order: int
    round: str
    tagged: bool
    fleeting: bool = False
    continues: tuple[str, ...]
    # These follow the client's rewrites.
    parent: str | None = None
    digest: str = ""
    tokens: int = 0
    typed: bool = False
    plain_output: PlainOutput = ""
    # By digest, oldest first: each form in which the client has sent it.
    versions: dict[str, Place] = {}
    response: Response | None = None

    def fullest(self) -> Place:
        return max(self.versions.values(), key=lambda at: len(at) if isinstance(at, bytes) else at[1] - at[0])


class Tree:
    def __init__(self) -> None:
        self.header: Header | None = None
        self.head = Head()
        self.nodes: dict[str, Node] = {}
        self.aliases: dict[str, str] = {}
        # By message, the one with which a model last followed it.
        self.replies: dict[str | None, str] = {}
        # By parent and digest, the replies that a client has sent back in another form.
        self.echoes: dict[tuple[str | None, str], str] = {}
        # Replies, and keys of hidden rounds, that came more than once. However random, they tell nobody apart.
        self.doubled: set[str] = set()
        self.tip: str | None = None
        self.responses: list[Response] = []
        # Counts them, also those that `keep_only` lets go of.
        self.answered = 0
        # By model, the largest prompt that was accepted: as measured, and as estimated.
        self.largest_prompts: dict[str, int] = {}
        self.largest_estimates: dict[str, int] = {}
        # By model, the largest prompt from which the client went on without compacting.
        self.largest_passed: dict[str, int] = {}
        # Whether any branch has given up our tools.
        self.withdraws_tools = False
        self.has_plain_output = False
        self.summaries: list[Summary] = []
        # None for a signature that came twice: some gateways sign nothing, or always alike.
        self.signed: dict[str, Response | None] = {}
        self.edits: dict[str, Edit] = {}
        # By call id, which some servers use again, oldest first.
        self.calls: dict[str, dict[str, OwnCall]] = {}
        # The calls that have no answer, on a branch that has not gone on without one.
        self.waiting: dict[str, OwnCall] = {}
        self.answers: dict[str, PendingSnip | Recalled] = {}
        self.snips: dict[str, PendingSnip] = {}
        self.hidden_rounds: dict[str, HiddenRound] = {}
        self.faults: list[Fault] = []
        # The user's standing orders, on whichever branch they were given.
        self.paused = False
        self.pinned_files: dict[str, None] = {}
        # False once `keep_only` has let go of something.
        self.whole = True
        self._next: dict[tuple[str | None, str | None], Edit] = {}
        self._base = self._view = View()
        self._count = 0
        self._unfired: tuple[View, list[PendingSnip]] | None = None

    def fold(self, entry: Entry, place: Place) -> None:
        match entry:
            case MessageEntry():
                self._fold_message(entry, place)
            case Response():
                self._fold_response(entry)
            case Edit():
                if entry.snip_metadata.trigger == "user" and entry.uuid not in self.edits:
                    self._fold_orders(entry.snip_metadata)
                self.edits.setdefault(entry.uuid, entry)
                # What a retry has taught passes on through its response alone, never to others who open alike.
                if entry.snip_metadata.trigger != "rejected":
                    self._next.setdefault((entry.parent_uuid, entry.previous), entry)
                self.withdraws_tools |= not {"tools", "everything"}.isdisjoint(entry.snip_metadata.refused)
            case Summary():
                self.summaries = [*self.summaries[-_SUMMARIES_KEPT:], entry]
            case OwnCall():
                made = self.calls.setdefault(entry.call_id, {})
                made.pop(entry.uuid, None)
                made[entry.uuid] = entry
                # A retried response may make the very same call, which then awaits its answer anew.
                self.answers.pop(entry.answer_uuid, None)
                self.waiting[entry.answer_uuid] = entry
            case PendingSnip() | Recalled():
                self.answers.setdefault(entry.uuid, entry)
                self.waiting.pop(entry.uuid, None)
                if isinstance(entry, PendingSnip) and (entry.removed_uuids or entry.cleared):
                    self.snips[entry.uuid], self._unfired = entry, None
            case HeadChange():
                self.head = entry.head
            case Header():
                self.header = self.header or entry
            case Fault():
                self.faults.append(entry)
            case HiddenRound():
                if self.hidden_rounds.get(entry.key, entry).message_uuids != entry.message_uuids:
                    self.doubled.add(entry.key)
                self.hidden_rounds |= dict.fromkeys(filter(None, (entry.key, entry.other_key)), entry)

    def _fold_orders(self, change: Change) -> None:
        self.paused = self.paused if change.paused is None else change.paused
        for path, uuids in change.pinned_files.items():
            if uuids is None:
                self.pinned_files.pop(path, None)
            else:
                self.pinned_files[path] = None

    def _fold_message(self, entry: MessageEntry, place: Place) -> None:
        node = self.nodes.get(entry.uuid)
        if node is None:
            self._count += 1
            node = self.nodes[entry.uuid] = Node(
                uuid=entry.uuid,
                side=entry.type,
                timestamp=entry.timestamp,
                order=self._count,
                round=entry.round_uuid,
                tagged=entry.tagged,
                fleeting=entry.fleeting,
                continues=entry.continues,
            )
        elif node.response and entry.digest != node.digest:
            self.echoes.setdefault((entry.parent_uuid, entry.digest), entry.uuid)
        node.parent, node.digest, node.tokens, node.typed = entry.parent_uuid, entry.digest, entry.tokens, entry.typed
        node.plain_output = entry.plain_output
        self.has_plain_output |= bool(entry.plain_output)
        if entry.continues:
            node.continues = tuple(dict.fromkeys((*node.continues, *entry.continues)))
        if entry.message:
            node.versions.setdefault(entry.digest, place)
        if entry.alias:
            if (other := self.aliases.get(entry.alias, entry.uuid)) != entry.uuid:
                self.doubled |= {other, entry.uuid}
            self.aliases[entry.alias] = entry.uuid
        self.tip = entry.uuid

    def _fold_response(self, response: Response) -> None:
        first = self.nodes.get(response.message_uuids[0]) if response.message_uuids else None
        if first and first.response == response:  # two writers have copied it into one fork
            return
        self.responses.append(response)
        self.answered += 1
        for largest, size in ((self.largest_prompts, response.measured), (self.largest_estimates, response.estimate)):
            largest[response.model] = max(size, largest.get(response.model, 0))
        if response.thinking:
            self.signed[response.thinking] = None if response.thinking in self.signed else response
        for uuid in response.message_uuids:
            if node := self.nodes.get(uuid):
                if node.response:
                    self.doubled.add(uuid)
                node.response = response
                self.tip = self.replies[node.parent] = uuid
        since = self._since_last_response(response.parent_uuid)
        earlier = self.nodes[since[-1]].response if since else None
        if earlier and earlier.model == response.model and earlier.whole_estimate < response.whole_estimate:
            self.largest_passed[earlier.model] = max(earlier.measured, self.largest_passed.get(earlier.model, 0))
        if self.waiting and earlier:
            self.waiting = {key: call for key, call in self.waiting.items() if call.parent_uuid != earlier.parent_uuid}
        # What the user changed while this response was under way, or what had to wait for it, applies after it.
        view = response.view
        for uuid in reversed(since):
            while (edit := self._next.get((uuid, view))) and edit.snip_metadata.trigger == "user":
                self._next.setdefault((self.tip, view), edit)
                view = edit.uuid

    def _since_last_response(self, tip: str | None) -> list[str]:
        uuids: dict[str, None] = {}
        while (node := self.nodes.get(tip or "")) and node.uuid not in uuids:
            uuids[node.uuid] = None
            tip = None if node.response else node.parent
        return list(uuids)

    def unfired(self, view: View) -> list[PendingSnip]:
        if self._unfired is None or self._unfired[0] is not view:
            self._unfired = view, [snip for uuid, snip in self.snips.items() if uuid not in view.fired]
        return self._unfired[1]

    def response_of(self, uuid: str, thinking: str = "") -> Response | None:
        """A signature tells two responses apart that have the same text."""
        node = self.nodes.get(uuid)
        return self.signer_of(uuid, thinking) or (node.response if node else None)

    def signer_of(self, uuid: str, thinking: str) -> Response | None:
        """Return the response that a message's thinking came with."""
        node = self.nodes.get(uuid)
        if thinking and node and node.response and node.response.thinking == thinking:
            return node.response
        return self.signed.get(thinking)

    def inherited(self, backwards: Iterable[tuple[str, str]], *, by_hand: bool = True) -> View:
        """Return a history's view: that of its last known response, and the edits made since.

        The history is given newest first, each message as its uuid and its thinking.
        """
        view, since = None, []
        for uuid, thinking in backwards:
            since.append(uuid)
            if response := self.response_of(uuid, thinking):
                view = response.view
                break
        for uuid in reversed(since):
            while (edit := self._next.get((uuid, view))) and (by_hand or edit.snip_metadata.trigger != "user"):
                view = edit.uuid
        return self.view(view)

    def view_at_tip(self) -> View:
        return self.inherited((node.uuid, "") for node in reversed(self.path(self.tip)))

    def chain(self, view: str | None, since: str | None = None) -> list[Edit]:
        """Return the edits that make a view, oldest first."""
        edits: dict[str, Edit] = {}
        while view is not None and view != since and view in self.edits and view not in edits:
            edits[view] = self.edits[view]
            view = edits[view].previous
        return list(reversed(edits.values()))

    def view(self, view: str | None) -> View:
        if view != self._view.id:
            edits = self.chain(view, since=self._view.id)
            extends = edits and edits[0].previous == self._view.id
            if extends and not any(edit.snip_metadata.undoes for edit in edits):
                self._view = self._view.after(edits)
            else:
                self._view = self.rebuilt(view)
        return self._view

    def reword(self, edit: Edit) -> None:
        """Take other wording for an edit that is folded already."""
        self.edits[edit.uuid], self._view = edit, self._base

    def rebuilt(self, view: str | None, *more: Edit) -> View:
        """Fold a view from the start, as an undo needs."""
        return self._base.after([*self.chain(view, since=self._base.id), *more])

    def boundaries(self, view: str | None) -> list[Boundary]:
        """Return the cuts that are in force in a view, oldest first."""
        edits = self.chain(view)
        undone = {uuid for edit in edits for uuid in edit.snip_metadata.undoes}
        return [edit for edit in edits if isinstance(edit, Boundary) and edit.uuid not in undone]

    def path(self, tip: str | None) -> list[Node]:
        """Return the messages from the root to this one."""
        nodes: dict[str, Node] = {}
        while tip is not None and tip in self.nodes and tip not in nodes:
            nodes[tip] = self.nodes[tip]
            tip = nodes[tip].parent
        return list(reversed(nodes.values()))

    def ancestors(self, tip: str | None) -> tuple[list[Node], list[Node]]:
        """Return what the client's own compactions have replaced, and the path."""
        path = self.path(tip)
        seen = {node.uuid for node in path}
        earlier: list[Node] = []
        links = [link for node in path for link in node.continues]
        while links:
            older = [node for node in self.path(links.pop()) if node.uuid not in seen]
            seen.update(node.uuid for node in older)
            links += [link for node in older for link in node.continues]
            earlier += older
        return sorted(earlier, key=lambda node: node.order), path

    def keep_only(self, path: list[str], live: Container[str], view: View) -> None:
        """Let go of all but one branch, from this view on. `live` names its messages, calls and signatures."""
        past = {edit.uuid for edit in self.chain(view.id)}
        self._base = self._view = view.only(live)
        self.edits = {uuid: edit for uuid, edit in self.edits.items() if uuid not in past}
        self._next = {key: edit for key, edit in self._next.items() if edit.uuid not in past}
        self.nodes = {uuid: self.nodes[uuid] for uuid in path}
        for parent, uuid in zip([None, *path], path, strict=False):
            self.nodes[uuid].parent = parent
        self.signed = {key: response for key, response in self.signed.items() if key in live}
        self.calls = {key: dict([made.popitem()]) for key, made in self.calls.items() if key in live}
        answers = {call.answer_uuid for made in self.calls.values() for call in made.values()}
        self.answers = {key: answer for key, answer in self.answers.items() if key in answers}
        self.waiting = {key: call for key, call in self.waiting.items() if key in answers}
        self.snips = {key: pending for key, pending in self.snips.items() if key not in view.fired}
        self.responses = self.responses[-1:]
        self.aliases, self.replies, self.echoes, self.doubled = {}, {}, {}, set()
        self._unfired, self.whole = None, False
