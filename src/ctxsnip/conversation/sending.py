"""From the messages that a client gives to those that are sent, and from the response to the log.

Every function here expects the conversation's lock to be held.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.conversation import accounts, cautions, switching
from ctxsnip.conversation.heads import Declared
from ctxsnip.conversation.history import Described
from ctxsnip.conversation.journal import Sync
from ctxsnip.conversation.state import State
from ctxsnip.core.branch import Branch, Message
from ctxsnip.core.codec import Json, Payload, as_value
from ctxsnip.core.entries import Edit, Entry, HeadChange, Response
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.facts import UNREAD, Head, Reply
from ctxsnip.core.tools import own_tools
from ctxsnip.dialects import text_agents
from ctxsnip.engine import identity, lookalikes, recovery
from ctxsnip.engine.outgoing import Outgoing, outgoing
from ctxsnip.engine.situation import Situation, declared_tools, inherited_view, thinking_must_stay
from ctxsnip.engine.usage import instead_of_report
from ctxsnip.policy import climbing, planner
from ctxsnip.prices.clients import CODING_AGENTS

_SERVER_STATE = (
    "Nothing can be saved on requests that use `{}`: the provider holds their history, so no new cut is made."
)


class Asked(Struct, frozen=True):
    """What a client asked to send."""

    declared: Declared
    # None in a headless session: the history is what was handed over.
    messages: Sequence[Payload] | None
    aside: bool = False
    # The same without the tools that we add and the rounds that we hide, where there are any.
    bare: "Asked | None" = None


def start(state: State, asked: Asked, *, log_later: bool = False) -> Outgoing | None:
    """Return what to send, or None for a request that is none of this conversation's business.

    Raises NotUnderstood, and StoreUnavailable where other machines may have made cuts that we cannot read.
    """
    history, head, messages = state.history, asked.declared.head, asked.messages
    known, fresh = (0, []) if messages is None else history.what_is_new(messages)
    if state.setup.only_declared and not history.tree.header and not _declares_by_mcp(head, fresh):
        return None
    if leaning := head.server_state or max((facts.server_state for _, facts in fresh), default=""):
        state.fault(_SERVER_STATE.format(leaning))
        if not head.holds_all:
            return None
    aside = asked.aside or bool(leaning) or _is_aside(state, fresh)
    if not history.tree.nodes:
        history.inherit(fresh, state.setup.parent, state.setup.forked_from, state.setup.clock())
    if messages is None:
        history.go_to(history.tree.tip)
        history.record([] if aside else _new_head(state, head))
    elif not known and _is_stranger(state, head, fresh, aside):
        if not any(facts.side == "assistant" for _, facts in fresh):
            return None
        history.journal.require("serve unknown")
        if not aside:
            return None
        # A compaction must fit, also that of a history which only cuts in a lost log had kept small.
        history.attach(0, fresh, "aside")
    else:
        take(state, known, fresh, head, aside=aside, log_later=log_later)
    if not aside:
        cautions.warn_of_unmatched(state, asked.declared.bare.head)
    return send(state, asked, fitted(state, head) if aside else _decided(state, head))


def goes_bare(state: State, bare: Asked) -> bool:
    """Whether to add no tools: the agent would trip on them, or they were refused and it is too soon to try again."""
    history, tree = state.history, state.history.tree
    if not bare.declared.head.has_tools and _acts_in_words(state, bare):
        return True
    if not tree.withdraws_tools:
        return False
    if bare.messages is None:
        history.go_to(tree.tip)
    else:
        history.attach(*history.what_is_new(bare.messages), "aside")
    view, head = inherited_view(tree, history.branch), bare.declared.head
    waits = thinking_must_stay(head, history.branch) is not None
    due = () if waits else recovery.due(view, head.model, tree.answered, state.setup.clock())
    return any(name in view.refused and name not in due for name in ("tools", "everything"))


def _acts_in_words(state: State, bare: Asked) -> bool:
    """Such an agent reads only a reply's words. A model that is shown tools may make its own commands as calls too."""
    history = state.history
    if state.setup.options.tool_output or history.tree.has_plain_output:
        return True
    messages, fields = bare.messages or history.branch.sources, bare.declared.fields
    # For a model that takes no system message, the system prompt is the first user message.
    if text_agents.is_announced(
        [fields.get("system") or fields.get("instructions") or "", *map(as_value, messages[:1])]
    ):
        return True
    newest = text_agents.recognise(state.dialect, state.setup.options, (), None, history.describe(messages[-2:]))
    return any(facts.plain_output for _, facts in newest)


def _declares_by_mcp(head: Head, fresh: Described) -> bool:
    """Bare names would be those of a program that uses the library itself."""
    declared = own_tools(sum([facts.tools for _, facts in fresh if facts.tools], head.tools))
    return any(name != tool for name, tool in declared.items())


def _is_aside(state: State, fresh: Described) -> bool:
    for message, facts in reversed(fresh):
        if (
            facts.fixed != UNREAD
            and facts.side != "assistant"
            and not facts.only_results
            and state.dialect.is_aside(as_value(message))
        ):
            return True
        if facts.side != "system":
            break
    return False


def _is_stranger(state: State, head: Head, fresh: Described, aside: bool) -> bool:
    """Whether a request under the conversation's name, such as one for a title, has nothing to do with it."""
    tree, branch = state.history.tree, Branch()
    with_tools = head.has_tools or any(facts.tools for _, facts in fresh)
    opening = not any(facts.side == "assistant" for _, facts in fresh)
    if fresh and not aside and (head.tools or not opening):
        return False
    identity.extend(tree, branch, fresh)
    if any(message.uuid in tree.nodes and message.facts.side != "system" for message in branch.messages):
        return False
    lost_our_tools = bool(tree.head.tools) and not declared_tools(head, branch)
    # A coding agent declares tools in every request of a conversation.
    return not fresh or aside or lost_our_tools or (state.setup.client in CODING_AGENTS and not with_tools)


def take(
    state: State, known: int, fresh: Described, head: Head, *, aside: bool = False, log_later: bool = False
) -> None:
    """Put messages on the branch after the first `known`, and log them unless they are an aside's."""
    history, branch = state.history, state.history.branch
    history.attach(known, fresh, "aside" if aside else "own")
    history.journal.require("serve unknown" if branch.rounds and not branch.rounds[-1].response else "serve known")
    if "snip" in declared_tools(head, branch).values() and not state.setup.options.shadow:
        identity.give_tags(history.tree, branch, known, added_tools=head.added_tools)
    if aside:
        return
    events = [*_unseen_response(state, known), *_new_head(state, head)]
    if log_later and not events and history.journal.sync is Sync.CURRENT:
        history.log_later(state.setup.clock())
    else:
        history.log(state.setup.clock(), events)


def _new_head(state: State, head: Head) -> list[Entry]:
    if head == state.history.tree.head:
        return []
    return [HeadChange(**state.envelope("head", state.history.branch.tip), head=head)]


def _unseen_response(state: State, start: int) -> list[Entry]:
    """A stream was cut short, or the caller skipped `observe`: the reply after our last request is still its reply."""
    sent, branch = state.last_sent, state.history.branch
    asked = branch.by_uuid.get(sent.entry.parent_uuid or "") if sent else None
    if not sent or not asked or not start <= asked.index + 1 < len(branch.messages):
        return []
    first = branch.messages[asked.index + 1]
    if first.facts.side != "assistant" or (first.response and first.facts.thinking in ("", first.response.thinking)):
        return []
    if state.trial and state.trial[-1].uuid == sent.entry.view:
        learn(state, state.trial)
    return [
        _response(state, sent, [each for each in first.rounds[0].messages if each.facts.side == "assistant"], Reply([]))
    ]


def _decided(state: State, head: Head) -> Situation:
    journal = state.history.journal
    try:
        if journal.allows("cut"):
            switching.take_over_orders(state, head)
            situation = state.decide(lambda: state.situation(head), planner.before_request).situation
            cautions.warn_of_budget(state, situation)
            return situation
    except CtxsnipError as error:
        journal.complain(error)
        if journal.sync is Sync.IN_DOUBT:  # other replicas may see the cut, so we must find out
            journal.refresh()
    except Exception as error:  # a bug of ours must not stop the conversation
        state.fault(f"Pruning failed ({type(error).__name__}). Earlier cuts stay.")
    return state.situation(head)


def fitted(state: State, head: Head) -> Situation:
    situation = state.situation(head, aside=True)
    if situation.may_edit and situation.overflows():
        return state.weigh(lambda: situation, climbing.climb).situation
    return situation


def send(state: State, asked: Asked, situation: Situation) -> Outgoing:
    wanted, memo, options = None, Json(), situation.options
    if not options.shadow:
        try:
            wanted, memo, policy = state.planning.policy.sending(situation)
            # What the caller sets aside, such as a token count, need not reach a model, and so renews no cache.
            state.planning = state.planning if asked.aside else replace(state.planning, policy=policy)
        except Exception as error:  # as above
            state.fault(f"Planning the cache failed ({type(error).__name__}).")
    if "markers" in situation.view.refused or not (options.auto and state.dialect.breakpoint_slots):
        wanted = None
    sent = outgoing(situation, asked.declared.fields, wanted, memo, state.last_sent)
    if state.setup.hooks.redact and _lacks_its_thinking(situation):
        sent = replace(sent, fields=sent.fields | {"thinking": {"type": "disabled"}}, changed=True)
    sent = replace(sent, forecast=accounts.forecast(state, situation, planned="end" in memo))
    if not sent.aside:
        state.last_sent = sent
    return sent


def _lacks_its_thinking(situation: Situation) -> bool:
    """A tool loop in manual mode must open with its thinking. Where only a redacted log had that, it ends without."""
    branch = situation.branch
    if not situation.head.manual_thinking or branch.open_turn() == len(branch.messages):
        return False
    lead = situation.open_thinking
    return lead is None or branch.messages[lead].facts.thinking in situation.view.stripped


def is_forgotten(state: State, sent: Outgoing) -> bool:
    """Whether the log was deleted while this was under way. What comes back must not start another."""
    return sent.entry.parent_uuid not in state.history.tree.nodes


def log_response(state: State, sent: Outgoing, reply: Reply) -> Response:
    """Put a reply on the branch, after the request that it answers, and log it under that request's view."""
    history, branch = state.history, state.history.branch
    history.go_to(sent.entry.parent_uuid)
    first = len(branch.messages)
    history.attach(first, history.describe(reply.messages), "model")
    response = _response(state, sent, branch.messages[first:], reply)
    branch.regroup(first)
    history.log(state.setup.clock(), [response])
    if lookalikes.UNNAMED in state.key:
        history.journal.label(*lookalikes.telling_labels(message.facts for message in branch.messages[first:]))
    return response


def learn(state: State, trial: Sequence[Edit]) -> None:
    """The provider has taken a retried request, so what was tried holds from now on."""
    state.history.record([edit for edit in trial if edit.uuid not in state.history.tree.edits])
    for change in (edit.snip_metadata for edit in trial):
        if change.trigger == "rejected":
            state.fault(f"{change.reason[0].upper()}{change.reason[1:]}.")


def _response(state: State, sent: Outgoing, said: list[Message], reply: Reply) -> Response:
    response = replace(
        sent.entry,
        **state.envelope(" ".join(message.uuid + message.facts.thinking for message in said), sent.entry.parent_uuid),
        message_uuids=tuple(message.uuid for message in said),
        thinking=said[0].facts.thinking if said else "",
        usage=reply.usage,
    )
    if response.lifetime and reply.usage and sent.breakpoints.tail != "1h":  # a gateway may have changed it
        response = replace(response, lifetime=reply.usage.lifetime or response.lifetime)
    if expected := instead_of_report(sent.last_report, response, lambda: _used_server_tool(state, said)):
        response = replace(response, expected=expected)
    try:
        response = replace(response, tally=accounts.tally(state, sent, response, said, reply).stored())
    except Exception as error:  # the response must be logged even so: its thinking depends on it
        state.warn(f"Counting the cost failed ({type(error).__name__}).")
    for message in said:
        message.response = response
    return response


def _used_server_tool(state: State, said: list[Message]) -> bool:
    awaited = {call.id for message in said for call in message.facts.calls if call.answered != "server"}
    parts = (part for message in said for part in state.dialect.any_parts(as_value(message.source)))
    return any(part.kind in ("call", "result", "other") and part.call_id not in awaited for part in parts)
