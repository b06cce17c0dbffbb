"""Tell a conversation's running totals what they must know of a request and its response."""

from bisect import bisect_right

from ctxsnip.conversation.history import History
from ctxsnip.conversation.state import State
from ctxsnip.core.bets import Forecast
from ctxsnip.core.branch import Message
from ctxsnip.core.codec import Payload, as_value
from ctxsnip.core.cost import Counted, Tally
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import UNREAD, Reply
from ctxsnip.dialects.compactions import was_asked_for
from ctxsnip.engine.layout import Piece
from ctxsnip.engine.outgoing import Outgoing
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.cache import CacheState

_MOST_OTHERS = 16


def forecast(state: State, situation: Situation, *, planned: bool) -> Forecast:
    """A request is leaving. Only one whose cache was `planned` has a read to predict."""
    others, state.departures = state.departures, (*state.departures[-_MOST_OTHERS:], situation.now)
    return Forecast(read=CacheState(situation, 0.0).predicted() if planned else 0, others=others)


def tally(state: State, sent: Outgoing, response: Response, said: list[Message], reply: Reply) -> Tally:
    """Return the conversation's running totals, this response included."""
    state.departures = tuple(at for at in state.departures if at > response.started_at)
    latest = next(reversed(state.history.tree.responses), None)
    before = Tally.of(latest.tally if latest else {})
    counted = _counted(state.history, sent, response, said, latest, before)
    after = before.after(response, sent.model, counted)
    if not (state.shadow and said):
        return after
    # A reply that was interrupted is known only from the next request.
    reply = reply if reply.messages else Reply([as_value(each.source) for each in said])
    return state.shadow(sent, reply, counted, before, after)


def _counted(
    history: History, sent: Outgoing, response: Response, said: list[Message], latest: Response | None, before: Tally
) -> Counted:
    branch, last = history.branch, sent.last_report
    end = said[0].index if said else len(branch.messages)
    rounds = (each for each in reversed(branch.rounds) if each.start < end)
    earlier = next(filter(None, (each.response for each in rounds)), None)
    parent = before if earlier is latest else Tally.of(earlier.tally if earlier else {})
    cut = earlier is not None and earlier.view != response.view
    thinking = branch.thinking_tokens - sum(message.facts.all_thinking for message in branch.messages[end:])
    # Weighing the whole history takes time, and it has lost no more thinking unless it has lost more tokens.
    gone = parent.thinking_gone if earlier else 0
    if not earlier or _left_out(response) > _left_out(earlier) or cut or not parent.requests:
        gone = thinking - sum(map(_thinking_in, sent.pieces))

    # What OpenAI's older models drop at a new prompt, and the tokens from there on, which they then read no more.
    turn = _ended_turn(branch.messages, end) if sent.model.drops_reasoning else []
    shed = {message: message.facts.tokens for message in turn if message.facts.silent}
    if cut:
        first = min((message.index for message in shed), default=end)
        missed = sum(message.facts.tokens for message in turn if message.index >= first)
    else:
        missed = _cut_from_unread(branch.messages, end, sent, response)
    if shed and not cut:
        for piece in sent.pieces[-(end - turn[0].index) :]:
            shed.pop(piece.message or said[0], None)
    compacted = latest is not None and not history.is_shared and _has_compacted(history, latest)
    return Counted(
        lifetime="1h" if response.lifetime and sent.breakpoints.tail == "1h" else response.lifetime,
        marked=bool(sent.patched),
        forecast=sent.forecast,
        cut=cut,
        ours=[call.name in sent.tools for message in said for call in message.facts.calls],
        size=round(response.estimate * last.scale) if last else response.estimate,
        output=_tokens(said),
        head=sent.head.digest[:8],
        head_tokens=sent.head.tokens,
        lasting=sent.lasting,
        parent=parent,
        left_out=_left_out(earlier) if earlier else 0,
        missed=missed,
        shed=sum(shed.values()),
        thinking=thinking,
        thinking_gone=gone,
        follows=earlier is latest,
        forked=latest is not None and latest.inherited,
        compacted=compacted,
        asked_for=compacted and was_asked_for(history.dialect, _readable(branch.messages[:end])),
    )


def _readable(messages: list[Message]) -> list[Payload]:
    return [each.source for each in messages if each.source and each.facts.fixed != UNREAD]


def _left_out(response: Response) -> int:
    return response.whole_estimate - response.estimate


def _thinking_in(piece: Piece) -> int:
    if piece.message is None or not (facts := piece.message.facts).all_thinking:
        return 0
    return piece.tokens if facts.silent else piece.tokens - facts.tokens


def _ended_turn(messages: list[Message], end: int) -> list[Message]:
    """Return the turn before the newest prompt, if the model has not answered that prompt yet."""
    turn: list[Message] = []
    prompted = False
    for message in (messages[at] for at in reversed(range(end))):
        facts = message.facts
        is_prompt = facts.typed or facts.output is not None
        if (is_prompt and turn) or (facts.side == "assistant" and not prompted):
            break
        prompted = prompted or is_prompt
        if turn or facts.side == "assistant":
            turn.append(message)
    return turn[::-1]


def _cut_from_unread(messages: list[Message], end: int, sent: Outgoing, response: Response) -> int:
    """Return the estimated tokens that cuts have taken from the part of the history that the cache did not give."""
    if not (response.usage and response.view and sent.pieces):
        return 0
    pieces, read = sent.pieces, response.usage.read / response.scale - sent.head.tokens
    at = max(0, bisect_right(pieces, read, key=lambda piece: piece.offset) - 1)
    first = next((message.index for place in range(at, len(pieces)) if (message := pieces[place].message)), end)
    # A client may never read its cache, so add up whichever part is the shorter.
    if 2 * first < end:
        whole = response.whole_estimate - sent.head.tokens + sent.head.own_tokens - _tokens(messages[:first])
    else:
        whole = _tokens(messages[first:end])
    return max(0, whole - (response.estimate - sent.head.tokens - pieces[at].offset))


def _tokens(messages: list[Message]) -> int:
    return sum(message.facts.tokens + message.facts.thinking_tokens for message in messages)


def _has_compacted(history: History, previous: Response) -> bool:
    """Whether the history now opens with a summary that the client has made since this response."""
    nodes = history.tree.nodes
    then = nodes.get(previous.parent_uuid or "")
    opening = history.branch.opening if history.branch.rounds and then else []
    summaries = (node for each in opening if (node := nodes.get(each.uuid)) and node.continues)
    return any(then and node.order > then.order for node in summaries)
