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
            turn.calls_seen.add(part.call_id)
            arguments = as_object(part.text) if part.arguments is None else part.arguments
            store(conversation, turn.tools[part.name], arguments, part.call_id, turn.tip, turn.view)


def store(
    conversation: Conversation, tool: str, arguments: Any, call_id: str, tip: str | None, view: str | None
) -> None:
    with conversation.working() as history:
        envelope = conversation.envelope(f"call {call_id}", tip)
        history.record([OwnCall(**envelope, call_id=call_id, tool=tool, arguments=arguments, view=view)])
        if conversation.setup.announces:
            history.journal.label(label_by_id(call_id), label_by_arguments(tool, arguments))


def is_awaited(conversation: Conversation, call: OwnCall) -> bool:
    """Whether a call is unanswered, and its conversation has not gone on without the answer."""
    tree = conversation.tree
    later = (response for response in tree.responses[-1:] if response.timestamp > call.timestamp)
    return call.call_id not in tree.answers and all(response.parent_uuid == call.parent_uuid for response in later)


def answer(conversation: Conversation, call_id: str) -> Answer:
    with conversation.working() as history:
        call = history.tree.calls[call_id]
        earlier = history.tree.answers.get(call_id)
        if isinstance(earlier, Marker):
            return Answer(earlier.answer)
        # Named after the call, so that two replicas that both answer it leave one marker.
        envelope = conversation.envelope("answer", call.parent_uuid)
        envelope["uuid"] = derive_uuid(call.uuid, "answer")
        if call.tool == "snip":
            marker = _marker(conversation, call, Marker(**envelope, call_id=call_id, answer=""))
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
    caller = history.branch.by_call.get(call.call_id)
    in_last_round = caller is not None and caller.rounds[0] is history.branch.rounds[-1]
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
