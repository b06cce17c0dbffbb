"""From the request that a client makes to the one that is sent, and from the response to the log."""

from msgspec.structs import replace

from ctxsnip.core.branch import Branch, Step
from ctxsnip.core.codec import as_value
from ctxsnip.core.entries import Change, Entry, HeadChange, Response, Segment
from ctxsnip.core.errors import CtxsnipError, StoreUnavailable
from ctxsnip.core.facts import UNREAD, Head, Lifetime, Reply
from ctxsnip.core.tools import own_tools
from ctxsnip.dialects.callers import AGENTS
from ctxsnip.engine import ladder, marks, matching
from ctxsnip.engine.edits import seal
from ctxsnip.engine.planner import is_automatic
from ctxsnip.engine.situation import Situation, declared_tools
from ctxsnip.session import calls
from ctxsnip.session.conversation import Conversation
from ctxsnip.session.history import Described, History
from ctxsnip.session.turn import Request, Turn
from ctxsnip.store.base import Conflict

_SERVER_STATE = (
    "Nothing can be saved on requests that use `{}`: the provider holds their history, so no new cut is made."
)


def begin(conversation: Conversation, request: Request) -> Turn | None:
    """Return what to send, or None for a request that is none of this conversation's business.

    Raises NotUnderstood, and StoreUnavailable where other machines may have made cuts that we cannot read.
    """
    with conversation.working() as history:
        known = 0 if request.messages is None else history.known(request.messages)
        fresh = history.describe_from(known, request.messages[known:]) if request.messages else []
        if conversation.setup.only_declared and not history.tree.header and not _declares_by_mcp(request.head, fresh):
            return None
        if leaning := request.head.server_state or max((facts.server_state for _, facts in fresh), default=""):
            conversation.fault(_SERVER_STATE.format(leaning))
            if not request.head.holds_all:
                return None
        aside = request.aside or bool(leaning) or _is_errand(conversation, fresh)
        if not history.tree.nodes:
            history.inherit(fresh, conversation.setup.parent, conversation.setup.clock())
        if request.messages is None:
            history.go_to(history.tree.tip)
            history.record([] if aside else _new_head(conversation, request.head))
        elif not known and _is_stranger(conversation, request.head, fresh, aside):
            if any(facts.side == "assistant" for _, facts in fresh):
                _refuse_unless_settled(conversation)
            return None
        else:
            take(conversation, known, fresh, request.head, aside=aside, later=request.flushes)
        situation = _fitted(conversation, request.head) if aside else _decided(conversation, request.head)
        return make_turn(conversation, request, situation)


def _declares_by_mcp(head: Head, fresh: Described) -> bool:
    """Bare names would be those of a program that uses the library itself."""
    declared = own_tools([*head.tools, *(name for _, facts in fresh for name in facts.tools)])
    return any(name != tool for name, tool in declared.items())


def _is_errand(conversation: Conversation, fresh: Described) -> bool:
    for message, facts in reversed(fresh):
        if facts.fixed != UNREAD and facts.side != "assistant" and conversation.dialect.is_aside(as_value(message)):
            return True
        if facts.side != "system":
            break
    return False


def _is_stranger(conversation: Conversation, head: Head, fresh: Described, aside: bool) -> bool:
    """Whether a request under the conversation's name, such as one for a title, has nothing to do with it."""
    tree, branch = conversation.tree, Branch()
    with_tools = head.has_tools or any(facts.tools for _, facts in fresh)
    opening = not any(facts.side == "assistant" for _, facts in fresh)
    if fresh and not aside and (head.tools or not opening):
        return False
    matching.extend(tree, branch, fresh)
    if any(step.uuid in tree.nodes and step.facts.side != "system" for step in branch.steps):
        return False
    lost_our_tools = bool(tree.head.tools) and not declared_tools(head, branch)
    return not fresh or aside or lost_our_tools or (conversation.setup.client in AGENTS and not with_tools)


def take(
    conversation: Conversation, known: int, fresh: Described, head: Head, *, aside: bool = False, later: bool = False
) -> None:
    """Put messages on the branch after the first `known`, and log them unless they are an errand's."""
    history = conversation.history
    history.attach(known, fresh, "errand" if aside else "own")
    _refuse_if_behind(conversation)
    if "snip" in declared_tools(head, history.branch).values() and not conversation.setup.options.shadow:
        matching.give_tags(history.tree, history.branch, known, added_tools=head.added_tools)
    if aside:
        return
    events = [*_unseen_response(conversation, known), *_new_head(conversation, head)]
    if later and not events and not history.journal.is_behind:
        history.log_later(conversation.setup.clock())
    else:
        history.log(conversation.setup.clock(), events)


def _new_head(conversation: Conversation, head: Head) -> list[Entry]:
    if head == conversation.tree.head:
        return []
    return [HeadChange(**conversation.envelope("head", conversation.history.branch.tip), head=head)]


def _refuse_if_behind(conversation: Conversation) -> None:
    """A replica that made the last response itself knows every cut. Any other may not."""
    history = conversation.history
    rounds = history.branch.rounds
    if history.journal.in_doubt or (rounds and not rounds[-1].response):
        _refuse_unless_settled(conversation)


def _refuse_unless_settled(conversation: Conversation) -> None:
    store = conversation.history.journal.store
    if conversation.unreachable and store.shared:
        raise conversation.unreachable
    if conversation.setup.announces and store.is_unsettled:
        raise StoreUnavailable("the database has only just come back")


def _unseen_response(conversation: Conversation, start: int) -> list[Entry]:
    """A stream was cut short, or the caller skipped `observe`: the reply after our last request is still its reply."""
    turn, branch = conversation.last_turn, conversation.history.branch
    asked = branch.by_uuid.get(turn.tip or "") if turn else None
    if not turn or not asked or not start <= asked.index + 1 < len(branch.steps):
        return []
    first = branch.steps[asked.index + 1]
    steps = [step for step in first.rounds[0].steps if step.facts.side == "assistant"] if first.rounds else []
    if first not in steps or (first.response and first.facts.thinking in ("", first.response.thinking)):
        return []
    return [_response(conversation, turn, steps, Reply([]))]


def _decided(conversation: Conversation, head: Head) -> Situation:
    def decide() -> Situation:
        situation = conversation.situation(head)
        if conversation.history.journal.is_behind or conversation.unreachable:
            return situation
        try:
            return conversation.planner.decide(situation, conversation.apply)
        except Conflict:
            raise
        except CtxsnipError as error:
            conversation.history.journal.complain(error)
            if conversation.history.journal.in_doubt:  # other replicas may see the cut, so we must find out
                conversation.history.journal.refresh()
        except Exception as error:  # a bug of ours must not stop the conversation
            conversation.fault(f"Pruning failed ({type(error).__name__}). Earlier cuts stay.", repr(error))
        return conversation.situation(head)

    return conversation.racing(decide)


def for_now(situation: Situation, change: Change | None, preserved: Segment | None = None) -> Situation:
    """Apply a change to one request, and log nothing."""
    return seal(situation, change, preserved)[1] if change else situation


def _fitted(conversation: Conversation, head: Head) -> Situation:
    situation = conversation.situation(head, aside=True)
    if is_automatic(situation) and ladder.overflows(situation):
        return conversation.planner.climb(situation, for_now, None)
    return situation


def make_turn(conversation: Conversation, request: Request, situation: Situation) -> Turn:
    head, layout, planner = request.head, situation.layout, conversation.planner
    try:
        plan, memo = planner.marks(situation), {} if situation.aside else planner.policy.memo(situation)
    except Exception as error:  # as above
        conversation.fault(f"Planning the cache failed ({type(error).__name__}).", repr(error))
        plan, memo = None, {}
    placed = marks.place(situation, plan)
    fields = conversation.dialect.head_marked(request.fields, placed.head, placed.tail) if plan else {}
    asked: set[Lifetime | None] = {*head.marks, head.tail_mark}
    asked.update(mark for index in layout.marked for mark in layout.pieces[index].marks)
    turn = Turn(
        request=request,
        aside=situation.aside,
        messages=conversation.patcher.payloads(situation, placed),
        fields=fields,
        changed=bool(fields or placed.patched) or not layout.end.untouched,
        started_at=situation.now,
        model=situation.model,
        tip=situation.branch.tip,
        view=situation.view.id,
        end=layout.end,
        placed=placed,
        estimate=situation.estimate,
        whole_estimate=head.tokens - head.own_tokens + situation.branch.tokens,
        window=situation.window,
        lifetime="1h" if "1h" in asked else "5m" if "5m" in asked else None,
        tools=situation.tools,
        memo=memo,
    )
    if not situation.aside:
        conversation.last_turn = turn
    return turn


def finish(conversation: Conversation, turn: Turn, reply: Reply) -> None:
    """Log a response, under the view that it was made in."""
    if turn.aside or turn.finished:
        return
    with conversation.working() as history:
        turn.finished = True
        if turn.tip not in history.tree.nodes:
            return
        history.go_to(turn.tip)
        start = len(history.branch.steps)
        history.attach(start, history.describe(reply.messages), "model")
        steps = history.branch.steps[start:]
        for step in steps:
            if any(call.name in turn.tools for call in step.facts.calls):
                calls.note(conversation, turn, history.parts(as_value(step.source)))
        response = _response(conversation, turn, steps, reply)
        history.branch.regroup(start)
        history.log(conversation.setup.clock(), [response])
        turn.reply_tip = history.branch.tip
        if conversation.setup.headless:
            free(history)


def free(history: History) -> None:
    """Free what the last response no longer saw. Edits since then may yet be refused, so they free nothing."""
    response = next((step.response for step in reversed(history.branch.steps) if step.response), None)
    if response:
        history.free(history.tree.view(response.view))


def _response(conversation: Conversation, turn: Turn, steps: list[Step], reply: Reply) -> Response:
    response = Response(
        **conversation.envelope(" ".join(step.uuid + step.facts.thinking for step in steps), turn.tip),
        message_uuids=tuple(step.uuid for step in steps),
        view=turn.view,
        binding=turn.end.binding,
        thinking=steps[0].facts.thinking if steps else "",
        previous_thinking=turn.end.last_thinking,
        model=turn.request.head.model,
        started_at=turn.started_at,
        usage=reply.usage,
        estimate=turn.estimate,
        whole_estimate=turn.whole_estimate,
        window=turn.window,
        lifetime=turn.lifetime,
        memo=turn.memo,
    )
    previous = next(reversed(conversation.tree.responses), None)
    try:
        response = replace(response, tally=conversation.accounts.tally(previous, response, turn, reply))
    except Exception as error:  # the response must be logged even so: its thinking depends on it
        conversation.warn(f"Counting the cost failed ({type(error).__name__}).")
    for step in steps:
        step.response = response
    return response
