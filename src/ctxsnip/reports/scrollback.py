"""A conversation as people read it: step by step, each with its fate, and each cut where it was made."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from ctxsnip.core.codec import Json, as_value, dumps
from ctxsnip.core.entries import Boundary
from ctxsnip.core.facts import Part
from ctxsnip.core.ids import short_id
from ctxsnip.core.tree import Node, Tree
from ctxsnip.engine.layout import Piece
from ctxsnip.reports import wording
from ctxsnip.reports.overview import scale_of
from ctxsnip.session.history import MALFORMED, History
from ctxsnip.session.steering import view_at_tip

# What took a message, where no cut of ours did.
COMPACTED, REWOUND = "client", "branch"
# A message's parts, each with whether the model still gets it.
Shown = list[tuple[Part, bool]]
_CHOOSERS = {"user": "you", "model": "the model", "auto": "ctxsnip"}


@dataclass(frozen=True, slots=True)
class Cut:
    boundary: Boundary
    undone: bool = False

    @property
    def id(self) -> str:
        return short_id(self.boundary.uuid)

    @property
    def chooser(self) -> str:
        trigger = self.boundary.snip_metadata.trigger
        return _CHOOSERS.get(trigger, f"ctxsnip ({trigger})")

    @property
    def results_cleared(self) -> int:
        return sum(map(len, self.boundary.snip_metadata.cleared.values()))

    @property
    def extent(self) -> str:
        removed, cleared = len(self.boundary.snip_metadata.removed_uuids), self.results_cleared
        said = [f"{wording.count(removed, 'message')} removed"] * bool(removed or not cleared)
        return ", ".join(said + [f"{wording.count(cleared, 'result')} cleared"] * bool(cleared))

    def line(self) -> str:
        change = self.boundary.snip_metadata
        freed = f"{change.tokens_freed:,} tokens freed" if change.tokens_freed >= 0 else "no tokens freed"
        thinking = f" ({change.thinking_dropped:,} of thinking)" if change.thinking_dropped else ""
        why = f": {' '.join(change.reason.split())}" if change.reason else ""
        return (
            f"cut {self.id}{' (undone)' * self.undone}: {self.extent}, {freed}{thinking}, chosen by {self.chooser}{why}"
        )

    def as_json(self) -> Json:
        change = self.boundary.snip_metadata
        return {
            "id": self.id,
            "uuid": self.boundary.uuid,
            "after": self.boundary.parent_uuid,
            "timestamp": self.boundary.timestamp,
            "trigger": change.trigger,
            "reason": change.reason,
            "messages_removed": len(change.removed_uuids),
            "results_cleared": self.results_cleared,
            "tokens_freed": change.tokens_freed,
            "thinking_dropped": change.thinking_dropped,
            "undone": self.undone,
        }


@dataclass(slots=True)
class Step:
    """A round, or a message that is in none: what can be snipped or pinned."""

    nodes: list[Node]
    # The uuid of a boundary, COMPACTED or REWOUND.
    removed_by: str | None
    cleared: bool = False
    pinned: bool = False
    # The cuts that were made right after it.
    cuts: list[Cut] = field(default_factory=list)

    @property
    def uuid(self) -> str:
        """The message whose id a model knows the step by."""
        return self.nodes[-1].uuid


class Scrollback:
    """Built from the log's index. No message is read until it is asked for."""

    def __init__(self, tree: Tree, *, branches: bool = False) -> None:
        self.tree, self.view = tree, view_at_tip(tree)
        edits = tree.chain(self.view.id)
        undone = {uuid for edit in edits for uuid in edit.snip_metadata.undoes}
        self.cuts = [Cut(edit, edit.uuid in undone) for edit in edits if isinstance(edit, Boundary)]
        self._branches = branches
        self._scale = scale_of(next(reversed(tree.responses), None))

    def tokens(self, *nodes: Node) -> int:
        """Estimates, corrected by reported usage as a cut's figure is."""
        return round(self._scale * sum(node.tokens for node in nodes))

    @cached_property
    def steps(self) -> list[Step]:
        view, (earlier, path) = self.view, self.tree.ancestors(self.tree.tip)
        gone = dict.fromkeys((node.uuid for node in earlier), COMPACTED) | view.removed | view.summarised
        nodes = [*earlier, *path]
        if self._branches and len(nodes) < len(self.tree.nodes):
            others = self.tree.nodes.keys() - {node.uuid for node in nodes}
            gone |= dict.fromkeys(others, REWOUND)
            nodes = sorted(self.tree.nodes.values(), key=lambda node: node.order)
        elif earlier:
            nodes.sort(key=lambda node: node.order)
        made_at: dict[str | None, list[Cut]] = defaultdict(list)
        for cut in self.cuts:
            made_at[cut.boundary.parent_uuid].append(cut)
        steps: list[Step] = []
        for node in nodes:
            taken = gone.get(node.uuid)
            if steps and node.round and node.round == steps[-1].nodes[0].round and taken == steps[-1].removed_by:
                steps[-1].nodes.append(node)
            else:
                steps.append(Step([node], taken))
            step = steps[-1]
            step.cleared = step.cleared or node.uuid in view.cleared
            step.pinned = step.pinned or node.uuid in view.pinned
            step.cuts += made_at.pop(node.uuid, ())
        if steps:  # the client has since dropped the messages that these were made at
            steps[-1].cuts += (cut for cuts in made_at.values() for cut in cuts)
        return steps

    def read(self, history: History, steps: Sequence[Step]) -> Iterator[tuple[Step, list[tuple[Node, Shown]]]]:
        """Yield each step with its messages' parts, from before any shortening by the client."""
        messages = history.read([node for step in steps for node in step.nodes], fullest=True)
        for step in steps:
            yield step, [(node, self._shown(history, step, node, next(messages))) for node in step.nodes]

    def _shown(self, history: History, step: Step, node: Node, message: Json) -> Shown:
        parts = history.parts(message)
        if step.removed_by is None:
            cleared = self.view.cleared.get(node.uuid, {})
            return [(part, part.kind == "call" or part.call_id not in cleared) for part in parts]
        left: list[Part] = []
        if len(parts) > 1 and node.side == "user" and self.view.hides(node.uuid):
            # What was typed or loaded beside a result outlives its round.
            keep_typed = bool(node.round) and node.uuid not in self.view.summarised
            with suppress(*MALFORMED):
                residue = history.dialect.residue(message, keep_typed=keep_typed)
                left = history.parts(residue) if residue else []
        return [(part, part in left) for part in parts]


def piece_parts(history: History, piece: Piece) -> list[Part]:
    return history.parts(as_value(piece.payload))


def text_of(part: Part) -> str:
    """Return a part as people read it: a call's arguments by name, and no base64."""
    if part.kind == "media":
        return f"[{part.name or 'media'}, {wording.disk(len(part.text) * 0.75)}]"
    if part.kind == "call" and part.arguments:
        values = (
            (name, each if isinstance(each, str) else dumps(each).decode()) for name, each in part.arguments.items()
        )
        return "\n".join(f"{name}: {value}" for name, value in values)
    return part.text
