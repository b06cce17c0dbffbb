"""Play a recording through the engine a request at a time, as `ctxsnip replay` would, with room for tool calls."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from ctxsnip.conversation import calls
from ctxsnip.conversation.reader import Reader
from ctxsnip.conversation.simulation import Simulation
from ctxsnip.core.codec import Json, as_value
from ctxsnip.core.cost import Model
from ctxsnip.core.entries import Boundary, Edit
from ctxsnip.core.facts import Call, Head, Part, Usage
from ctxsnip.core.ids import short_id
from ctxsnip.core.options import Options
from ctxsnip.core.tools import PREFIX
from ctxsnip.engine.outgoing import Outgoing
from ctxsnip.replay import player

_SNIP = Call("toolu_0reader5Xq8Lw2Zr7Kd4Vn9", PREFIX + "snip")


@dataclass(frozen=True)
class Step:
    """One recorded request and its reply."""

    head: Head
    model: Model
    messages: list[Json]
    reply: list[Json]
    keywords: dict[str, Any]
    # What the client added since the reply before. It starts afresh after a compaction.
    new: list[Json]
    afresh: bool


class Sent(NamedTuple):
    request: Outgoing
    usage: Usage
    # Those that were made for this request.
    edits: list[Edit]

    @property
    def is_cut(self) -> bool:
        return any(isinstance(edit, Boundary) for edit in self.edits)

    @property
    def is_nudged(self) -> bool:
        return any(text for edit in self.edits for text in edit.snip_metadata.nudges.values())


class Removed(NamedTuple):
    """A round that is wholly or partly out of view."""

    id: str
    parts: list[Part]
    # Its calls and words stay, and only results are gone.
    stays: bool
    by_this_cut: bool


class Recording:
    """The requests that `replay` makes of a transcript. Raises CtxsnipError for a file that is none."""

    def __init__(self, path: Path, window: int | None) -> None:
        self.steps: list[Step] = []
        recording = self

        class Listener(Simulation):
            def __init__(self, dialect: Any, *more: Any, **keywords: Any) -> None:
                super().__init__(dialect, *more, **keywords)
                recording.dialect, recording.simulation = dialect, partial(Simulation, dialect, *more, **keywords)

            def play(self, head: Head, model: Model, messages: Any, reply: list[Json], **keywords: Any) -> Any:
                recording._add(head, model, list(messages), reply, keywords)
                return super().play(head, model, messages, reply, **keywords)

        with mock.patch.object(player, "Simulation", Listener):
            player.play(path, player.Assumed(Options(window=window)))

    def _add(self, head: Head, model: Model, messages: list[Json], reply: list[Json], keywords: dict[str, Any]) -> None:
        before = [*self.steps[-1].messages, *self.steps[-1].reply] if self.steps else []
        goes_on = bool(before) and messages[len(before) - 1 : len(before)] == before[-1:]
        new = messages[len(before) :] if goes_on else messages
        self.steps.append(Step(head, model, messages, reply, keywords, new, not goes_on))

    def parts(self, messages: list[Any]) -> list[Part]:
        return [part for message in messages for part in self.dialect.any_parts(as_value(message))]

    def stretch(self, number: int) -> range:
        """The steps around this one, between two of the client's compactions."""
        starts = [at for at, step in enumerate(self.steps) if step.afresh]
        return range(
            max(at for at in starts if at <= number), min([at for at in starts if at > number] or [len(self.steps)])
        )

    def is_mid_turn(self, number: int) -> bool:
        facts = [self.dialect.describe(message) for message in self.steps[number].new]
        return any(each.results for each in facts) and not any(each.typed for each in facts)


class Run:
    """One pass over a recording, in a conversation of its own."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self._simulation = recording, recording.simulation()
        self._state, self._next = self._simulation._state, 0
        # Where a snip's call and result stand in the history, and those messages.
        self._inserted: tuple[int, list[Json]] = (0, [])

    def until(self, end: int) -> Iterator[tuple[int, Sent]]:
        """Play the steps before this one that have not been played yet."""
        while self._next < end:
            self._next += 1
            if sent := self._play(self.recording.steps[self._next - 1]):
                yield self._next - 1, sent

    def _play(self, step: Step) -> Sent | None:
        edits, (at, inserted) = self._state.history.tree.edits, self._inserted
        known, messages = len(edits), [*step.messages[:at], *inserted, *step.messages[at:]]
        played = self._simulation.play(step.head, step.model, messages, step.reply, **step.keywords)
        if not played or played.sent.aside:
            return None
        return Sent(played.sent, played.usage, list(edits.values())[known:])

    def answer(self, sent: Sent, tool: str, arguments: Json, call_id: str) -> str:
        """Run one of our tools, as if the model had called it in reply to this request."""
        state, entry = self._state, sent.request.entry
        with state:
            return calls.answer(state, calls.store(state, tool, arguments, call_id, entry.parent_uuid, entry.view)).text

    def reader(self) -> Reader:
        """The conversation so far. Unlike a call of the model's, reading it changes no later cut."""
        journal = self._state.history.journal
        return Reader.existing(journal.store, journal.key)

    def snip(self, arguments: Json) -> tuple[Sent, str]:
        """Have the model reply to the next request with this snip alone. The recorded reply then comes after it."""
        step, dialect = self.recording.steps[self._next], self.recording.dialect
        call = _call(dialect.name, arguments)
        sent = self._play(replace(step, reply=[call], keywords=step.keywords | {"output": len(str(arguments)) // 3}))
        answer = self.answer(sent, "snip", arguments, _SNIP.id)
        self._inserted = len(step.messages), [call, *dialect.results([(_SNIP, [Part("text", answer)])])]
        return sent, answer

    def removed(self, sent: Sent) -> list[Removed]:
        """What the latest request, which this is, left out."""
        view, changes = (
            self._state.history.tree.view(sent.request.entry.view),
            [each.snip_metadata for each in sent.edits],
        )
        fresh = {uuid for change in changes for uuid in (*change.removed_uuids, *change.cleared)}
        groups: dict[object, list[Any]] = {}
        for message in self._state.history.branch.messages:
            groups.setdefault(message.rounds[0] if message.rounds else message, []).append(message)
        return [
            Removed(
                short_id(group[-1].uuid),
                self.recording.parts([each.source for each in group]),
                not any(view.hides(each.uuid) for each in group),
                any(each.uuid in fresh for each in group),
            )
            for group in groups.values()
            if any(view.hides(each.uuid) or each.uuid in view.cleared for each in group)
        ]


def _call(dialect: str, arguments: Json) -> Json:
    function = {"name": _SNIP.name, "arguments": json.dumps(arguments)}
    block = {"type": "tool_use", "id": _SNIP.id, "name": _SNIP.name, "input": arguments}
    return {
        "anthropic": {"role": "assistant", "content": [block]},
        "responses": {"type": "function_call", "call_id": _SNIP.id, **function},
        "chat": {"role": "assistant", "tool_calls": [{"id": _SNIP.id, "type": "function", "function": function}]},
    }[dialect]
