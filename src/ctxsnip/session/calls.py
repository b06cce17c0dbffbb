"""The model's calls to `snip` and `recall`: noted when they are seen, answered from their own ancestors."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from ctxsnip.core.entries import Marker, OwnCall, Recalled
from ctxsnip.core.facts import Part
from ctxsnip.core.ids import chain, derive_uuid, digest
from ctxsnip.engine import snip
from ctxsnip.engine.arguments import as_object, read_recall, read_snip
from ctxsnip.engine.planner import may_edit
from ctxsnip.engine.recall import Answer, recall
from ctxsnip.session.conversation import Conversation
from ctxsnip.session.turn import Turn


def label_by_id(call_id: str) -> str:
    return chain("call", call_id)


def label_by_arguments(tool: str, arguments: Any) -> str:
    return chain(tool, digest(as_object(arguments)))


def note(conversation: Conversation, turn: Turn, parts: Iterable[Part]) -> None:
    """Store the calls to our tools among these parts of a response, before the client hears of them."""
    for part in parts:
        if part.kind == "call" and part.name in turn.tools and part.call_id not in turn.calls_seen and not turn.aside:
            arguments = as_object(part.text) if part.arguments is None else part.arguments
            tool = turn.tools[part.name]
            turn.calls_seen[part.call_id] = store(conversation, tool, arguments, part.call_id, turn.tip, turn.view)


def store(
    conversation: Conversation, tool: str, arguments: Any, call_id: str, tip: str | None, view: str | None
) -> OwnCall:
    with conversation.working() as history:
        envelope = conversation.envelope("call", tip)
        envelope["uuid"] = derive_uuid(tip, f"{view} {call_id} {label_by_arguments(tool, arguments)}")
        history.record([call := OwnCall(**envelope, call_id=call_id, tool=tool, arguments=arguments, view=view)])
        if conversation.setup.announces:
            history.journal.label(label_by_id(call_id), label_by_arguments(tool, arguments))
        return call


def is_awaited(conversation: Conversation, call: OwnCall) -> bool:
    """Whether a call is unanswered, and its branch has not gone on without the answer."""
    return call.answer_uuid not in conversation.tree.answers and call.parent_uuid not in conversation.tree.overtaken


def answer(conversation: Conversation, call: OwnCall | str) -> Answer:
    """An id stands for the latest call that had it."""
    with conversation.working() as history:
        if isinstance(call, str):
            call = next(reversed(history.tree.calls[call].values()))
        call_id, earlier = call.call_id, history.tree.answers.get(call.answer_uuid)
        if isinstance(earlier, Marker):
            return Answer(earlier.answer)
        envelope = conversation.envelope("answer", call.parent_uuid)
        envelope["uuid"] = call.answer_uuid
        if call.tool == "snip":
            blank = Marker(**envelope, call_id=call_id, answer="", arguments_digest=digest(call.arguments))
            marker = _marker(conversation, call, blank)
            history.record([marker])
            return Answer(marker.answer)
        found = look_up(conversation, call.parent_uuid, call.view, call.arguments)
        if earlier is None:
            history.record([Recalled(**envelope, call_id=call_id, recalled_uuids=found.uuids)])
        return found


def look_up(conversation: Conversation, tip: str | None, view: str | None, arguments: Any) -> Answer:
    history = conversation.history.whole()
    earlier, path = history.tree.ancestors(tip)
    return recall(earlier, path, history.tree.view(view), history.read_forms, *read_recall(arguments))


def _marker(conversation: Conversation, call: OwnCall, blank: Marker) -> Marker:
    history = conversation.history
    asked, rounds = history.branch.by_uuid.get(call.parent_uuid or ""), history.branch.rounds
    in_last_round = asked is not None and bool(rounds) and rounds[-1].start == asked.index + 1
    if not in_last_round:
        history.go_to(call.parent_uuid)
    situation = conversation.situation(history.tree.head, history.tree.view(call.view), replying=not in_last_round)
    if not may_edit(situation) or history.journal.is_behind:
        return replace(blank, answer="Nothing was snipped: ctxsnip makes no cuts in this conversation just now.")
    wanted = read_snip(call.arguments)
    selection = snip.select(situation, wanted, "model")
    change = selection.change("model", "")
    tokens = snip.tokens_of(situation, change)
    marker = replace(
        blank, removed_uuids=change.removed_uuids, cleared=change.cleared, tokens=tokens, force=wanted.force
    )
    due = conversation.planner.is_due(situation, [*situation.markers, marker])
    if situation.open_thinking is not None:
        when = "once this turn has ended" if due else "at the next cut after this turn"
    elif due:
        when = "from the next request on"
    else:
        when = "at the next cut: cutting now would cost more than it saves. It is noted, so do not ask again"
    # What the model was promised holds, whatever prices say by then.
    return replace(marker, force=due, answer=snip.explain(situation, selection, change, tokens, when))
