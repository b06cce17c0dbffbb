"""The model's calls to `snip` and `recall`: stored when they are seen, answered from their own ancestors."""

import sys
from contextlib import suppress
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from ctxsnip.conversation.failures import UnknownCall
from ctxsnip.conversation.state import State
from ctxsnip.core.codec import Json
from ctxsnip.core.entries import OwnCall, PendingSnip, Recalled, seconds
from ctxsnip.core.errors import StoreUnavailable
from ctxsnip.core.facts import Answer
from ctxsnip.core.ids import chain, derive_uuid, digest, is_unguessable
from ctxsnip.core.tools import as_object, read_recall, read_snip
from ctxsnip.core.tree import Node, Tree
from ctxsnip.engine import snip
from ctxsnip.engine.recall import recall
from ctxsnip.engine.situation import Situation, with_opening
from ctxsnip.policy.deeds import deed_of
from ctxsnip.policy.nudge import has_invited
from ctxsnip.policy.planner import is_due

# A client runs a call within moments. One that has waited longer was abandoned, unless its id says otherwise.
_RECENT_SECONDS = 600
# A page of recalled text takes no more than this share of a small window or budget, and that share of what the
# opening and a reply leave.
_PAGE_SHARE, _MOST_OF_FREE, _USABLE = 0.3, 0.45, 0.85
_LEAST_PAGE = 300


def label_by_id(call_id: str) -> str:
    return chain("call", call_id)


def label_by_arguments(tool: str, arguments: Any) -> str:
    return chain(tool, digest(as_object(arguments)))


def store(state: State, tool: str, arguments: Any, call_id: str, tip: str | None, view: str | None) -> OwnCall:
    label = label_by_arguments(tool, arguments)
    envelope = state.envelope("call", tip) | {"uuid": derive_uuid(tip, f"{view} {call_id} {label}")}
    state.history.record([call := OwnCall(**envelope, call_id=call_id, tool=tool, arguments=arguments, view=view)])
    if state.setup.replicated:
        state.history.journal.label(label, *([label_by_id(call_id)] if is_unguessable(call_id) else []))
    return call


def latest(state: State, tool: str, arguments: Any, call_id: str) -> OwnCall:
    """Return the latest call with this id. One that was never seen is taken to follow the newest message."""
    _need_a_log(state)
    tree = state.history.tree
    if made := tree.calls.get(call_id):
        return next(reversed(made.values()))
    if call_id in state.forgotten_calls:
        raise UnknownCall("ctxsnip has forgotten the conversation that made this call, so nothing was done. Go on.")
    return store(state, tool, as_object(arguments), call_id, tree.tip, tree.view_at_tip().id)


def waiting(state: State, label: str) -> list[OwnCall]:
    """Return the recent calls with this name and these arguments that have no answer.

    Where there is none, the log is no longer looked in for such a call.
    """
    since = state.setup.clock() - _RECENT_SECONDS
    recent = (call for call in state.history.tree.waiting.values() if seconds(call.timestamp) > since)
    found = [call for call in recent if label_by_arguments(call.tool, call.arguments) == label]
    if not found and state.setup.replicated:
        with suppress(StoreUnavailable):  # the label only costs a look
            state.history.journal.store.unlabel(label, state.key)
    return found


def awaited(state: State, tool: str, arguments: Any, call_id: str) -> OwnCall | None:
    """Return this call, if a response has made it and it has no answer. Some servers give every call the same id."""
    if is_unguessable(call_id):
        found = [call for call in state.history.tree.waiting.values() if call.tool == tool]
    else:
        found = waiting(state, label_by_arguments(tool, arguments))
    return next((call for call in reversed(found) if call.call_id == call_id), None)


def _need_a_log(state: State) -> None:
    """A call may be run after its conversation was forgotten, and must not start another log."""
    if not state.history.tree.nodes:
        raise UnknownCall("ctxsnip has no log of this conversation, so nothing was done. Go on.")


def answer(state: State, call: OwnCall) -> Answer:
    _need_a_log(state)
    history = state.history
    earlier = history.tree.answers.get(call.answer_uuid)
    if isinstance(earlier, PendingSnip):
        return Answer(earlier.answer)
    envelope: Json = state.envelope("answer", call.parent_uuid) | {"uuid": call.answer_uuid, "call_id": call.call_id}
    if call.tool == "snip":
        pending = _choose(state, call, PendingSnip(**envelope, answer="", arguments_digest=digest(call.arguments)))
        state.history.record([pending := replace(pending, answer=_discreet(state, call, pending.answer))])
        return Answer(pending.answer)
    whole = history.whole()
    before, path = whole.tree.ancestors(call.parent_uuid)
    room = _room(state, whole.tree, path)
    if history.is_shared:  # those who open alike share their first message, but not the system prompt before it
        before, path = ([n for n in nodes if n.side != "system" and not n.fleeting] for nodes in (before, path))
    view, asked = whole.tree.view(call.view), read_recall(call.arguments)
    found = recall(
        before, path, view, lambda: _situation_of(state, call).layout, whole.read_forms, deed_of, *asked, room
    )
    if earlier is None:
        history.record([Recalled(**envelope, recalled_uuids=found.uuids)])
    return found if found.uuids else replace(found, text=_discreet(state, call, found.text))


def _discreet(state: State, call: OwnCall, text: str) -> str:
    redaction = state.history.journal.redaction
    return redaction.without_echo(text, call.arguments) if redaction else text


def _room(state: State, tree: Tree, path: list[Node]) -> int:
    """Return the estimated tokens of a page that fits beside the opening.

    Pages must not shift between two calls, so only the first report of usage counts, and the size moves in steps.
    """
    if not (responses := tree.responses):
        return sys.maxsize
    first = takewhile(lambda node: node.side != "assistant", path)
    opening = (tree.head.tokens + sum(node.tokens for node in first if not node.plain_output)) * responses[0].scale
    given, window = state.setup.options.budget, responses[-1].window or sys.maxsize
    room = _PAGE_SHARE * min(window, given or window)
    free = min(_USABLE * window, with_opening(given, opening) if given else window) - opening
    while room > max(_LEAST_PAGE, _MOST_OF_FREE * free):
        room /= 2
    return round(room)


def _situation_of(state: State, call: OwnCall) -> Situation:
    history = state.history
    asked, rounds = history.branch.by_uuid.get(call.parent_uuid or ""), history.branch.rounds
    in_last_round = asked is not None and bool(rounds) and rounds[-1].start == asked.index + 1
    if not in_last_round:
        history.go_to(call.parent_uuid)
    situation = state.situation(history.tree.head, history.tree.view(call.view))
    if not in_last_round:  # the branch does not hold the response yet, so its own last round is finished
        situation = replace(situation, in_progress=None)
    return situation


def _choose(state: State, call: OwnCall, blank: PendingSnip) -> PendingSnip:
    wanted = read_snip(call.arguments)
    if snip.lacks_an_end(state.history.branch, wanted):
        state.unfree()
    history, situation = state.history, _situation_of(state, call)
    if not (situation.may_edit and history.journal.allows("cut")):
        return replace(blank, answer="Nothing was snipped: ctxsnip makes no cuts in this conversation just now.")
    selection = snip.select(situation, wanted, "model")
    change = selection.change("model", "")
    tokens = snip.tokens_of(situation, change)
    force = wanted.force or (tokens > 0 and has_invited(situation, selection.rounds))
    pending = replace(blank, removed_uuids=change.removed_uuids, cleared=change.cleared, tokens=tokens, force=force)
    due = is_due(situation, state.planning.policy, [*situation.pending, pending])
    if situation.view.paused and not due:
        when = "at the next cut: the user has paused cuts. It is noted, so do not ask again"
    elif situation.waits_for_turn:
        when = "once this turn has ended" if due else "at the next cut after this turn"
    elif due:
        when = "from the next request on"
    else:
        when = "at the next cut: cutting now would cost more than it saves. It is noted, so do not ask again"
    # What the model was promised holds, whatever prices say by then.
    return replace(pending, force=due, answer=snip.explain(situation, selection, change, tokens, when))
