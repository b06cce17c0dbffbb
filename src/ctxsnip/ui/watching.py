"""One conversation that is open on the page. Callers hold its lock.

The outline names every step but holds no text, and needs only the log's index. The page asks for the text of the few
steps on screen. The model's view needs every message read once, so the page asks for that after its first paint.
"""

from collections.abc import Iterable, Iterator

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Part
from ctxsnip.core.ids import chain, short_id
from ctxsnip.engine.layout import Piece
from ctxsnip.reports import wording
from ctxsnip.reports.filling import Filling
from ctxsnip.reports.growth import growth_of
from ctxsnip.reports.inert import printable
from ctxsnip.reports.overview import opening
from ctxsnip.reports.scrollback import Cut, Scrollback, Step, piece_parts, text_of
from ctxsnip.reports.status import status_of
from ctxsnip.session.conversation import Conversation
from ctxsnip.ui import cards

_LARGEST = 5

# A step's parts, each with its message's side and whether the model still gets it.
Parts = list[tuple[str, Part, bool]]


class Watched:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self._filling = Filling()
        self._scrollback: tuple[str, Scrollback] | None = None
        self._steps: dict[str, Step] = {}
        # The model's view as it was last sent to the page, by a key that changes with the content.
        self._pieces: dict[str, list[Piece]] = {}

    @property
    def version(self) -> str:
        return str(self.conversation.history.journal.version)

    def _current(self) -> Scrollback:
        if self._scrollback is None or self._scrollback[0] != self.version:
            self._scrollback = self.version, Scrollback(self.conversation.tree, branches=True)
            self._steps = {node.uuid: step for step in self._scrollback[1].steps for node in step.nodes}
        return self._scrollback[1]

    def outline(self) -> Json:
        journal, scrollback = self.conversation.history.journal, self._current()
        tree, status = journal.tree, status_of(journal, scrollback)
        header, prompt = opening(journal.store, journal.key)
        totals = status.totals
        growth = growth_of(tree, shadow=totals.is_shadow)
        places = {node.uuid: index for index, step in enumerate(scrollback.steps) for node in step.nodes}
        cuts = [
            _cut(cut, places) | {"step": places[step.uuid], "request": growth.first_under.get(cut.boundary.uuid)}
            for step in scrollback.steps
            for cut in step.cuts
        ]
        about = (header.project, header.client, tree.head.model, journal.key) if header else ()
        return {
            "version": self.version,
            "prompt": printable(prompt),
            "about": [printable(each) for each in about if each],
            "faults": [printable(fault) for fault in status.faults],
            "context": status.context_tokens,
            "totals": totals.as_json() | {"priced": totals.is_priced, "shadow": totals.is_shadow},
            "saving": wording.saving(totals),
            "gain": wording.gain(totals),
            "chart": {
                "tokens": [growth.tokens, growth.tokens_without],
                "dollars": [growth.dollars, growth.dollars_without],
                "steps": [places.get(uuid) for uuid in growth.replies],
            },
            "cuts": cuts,
            "steps": [
                (step.uuid, len(step.nodes), scrollback.tokens(*step.nodes), step.removed_by, step.pinned, step.cleared)
                for step in scrollback.steps
            ],
        }

    def model(self) -> Json:
        situation = self.conversation.current()
        filling = self._filling.measure(self.conversation.history, situation)
        groups: list[list[Piece]] = []
        for piece in situation.layout.pieces:
            before = groups[-1][-1].step if groups else None
            if piece.step and before and piece.step.rounds and piece.step.rounds[:1] == before.rounds[:1]:
                groups[-1].append(piece)
            else:
                groups.append([piece])
        self._pieces, steps, free = {}, [], []
        key = ""
        for group in groups:
            step, tokens = group[-1].step, sum(piece.tokens for piece in group)
            key = "m" + chain(step.uuid if step else key, f"{tokens}{[piece.key for piece in group]}")
            self._pieces[key], tokens = group, round(tokens * situation.scale)
            steps.append((key, step and step.uuid, tokens, bool(step and step.uuid in situation.view.pinned)))
            if step and step.rounds and step.rounds[0].calls and not situation.why_kept(step.rounds[0], "model"):
                free.append((round(sum(map(self._filling.removable, group)) * situation.scale), step.uuid, key))
        return {
            "version": self.version,
            "window": situation.window,
            "steps": steps,
            "filling": [(kind, printable(tool), tokens) for (kind, tool), tokens in filling.items()],
            "largest": [
                {"uuid": uuid, "tokens": tokens, **cards.first_call(part for _, part, _ in self._sent(key))}
                for tokens, uuid, key in sorted(free, reverse=True)[:_LARGEST]
            ],
        }

    def _sent(self, key: str) -> Parts:
        history = self.conversation.history
        return [
            (piece.side if piece.step else "ctxsnip", part, True)
            for piece in self._pieces[key]
            for part in piece_parts(history, piece)
        ]

    def _read(self, keys: Iterable[str]) -> Iterator[tuple[str, Parts]]:
        scrollback, keys = self._current(), list(keys)
        yield from ((key, self._sent(key)) for key in keys if key in self._pieces)
        logged = [key for key in keys if key in self._steps]
        read = scrollback.read(self.conversation.history, [self._steps[key] for key in logged])
        for key, (_, messages) in zip(logged, read, strict=True):
            yield key, [(node.side, part, in_view) for node, parts in messages for part, in_view in parts]

    def _uuid(self, key: str) -> str | None:
        if key not in self._pieces:
            return key
        step = self._pieces[key][-1].step
        return step.uuid if step else None

    def contents(self, keys: list[str], *, whole: bool) -> Json:
        found = {}
        for key, parts in self._read(keys):
            node = self.conversation.tree.nodes.get(self._uuid(key) or "")
            found[key] = {
                "id": short_id(node.uuid) if node else "",
                "time": node.timestamp if node else "",
                "parts": [cards.part(*each, whole=whole) for each in parts],
            }
        return found

    def search(self, query: str, *, model: bool) -> list[str]:
        """Return the steps that hold this text, in any case, or that have this id."""
        wanted = query.strip().lower()
        keys = list(self._pieces) if model else [step.uuid for step in self._current().steps]
        return [
            key
            for key, parts in (self._read(keys) if wanted else ())
            if any(wanted in text_of(part).lower() or wanted in part.name.lower() for _, part, _ in parts)
            or ((uuid := self._uuid(key)) and wanted == short_id(uuid))
        ]


def _cut(cut: Cut, places: dict[str, int]) -> Json:
    change = cut.boundary.snip_metadata
    first = places.get(next(iter(change.cleared), ""))
    return cut.as_json() | {"reason": printable(change.reason), "by": printable(cut.chooser), "first": first}
