"""OpenCode can change provider in mid-session, and each dialect has a log of its own. The user's orders follow."""

from msgspec.structs import replace

from ctxsnip.conversation.journal import Journal
from ctxsnip.conversation.state import State
from ctxsnip.core.branch import Branch
from ctxsnip.core.facts import Head
from ctxsnip.core.tree import Tree
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.engine.edits import NOTHING
from ctxsnip.policy import orders
from ctxsnip.policy.decision import Decision
from ctxsnip.store.base import first_key, keys_for


def take_over_orders(state: State, head: Head) -> None:
    """Take the pause and the pinned files from the log that has the latest order."""
    if state.setup.client != "opencode" or not _may_have_switched(state.history.branch):
        return
    own, store = state.history.tree, state.history.journal.store
    keys = (key for key in keys_for(first_key(state.key, state.dialect.name), DIALECTS) if key != state.key)
    last = max([own, *(Journal.opened(store, key).tree for key in keys)], key=_ordered_at)

    def plan(made: Decision, _: object) -> Decision:
        now = made.situation
        if (now.tree.paused, now.tree.pinned_files) == (last.paused, last.pinned_files):
            return made
        paused = None if now.tree.paused == last.paused else last.paused
        change = replace(NOTHING, trigger="user", reason="the user's orders", paused=paused)
        change = orders.holding(now.view, change, orders.showing(now, last.pinned_files))
        lifted = dict.fromkeys(path for path in now.tree.pinned_files if path not in last.pinned_files)
        return made.then(replace(change, pinned_files=change.pinned_files | lifted))

    if last is not own:
        state.decide(lambda: state.situation(head), plan)


def _may_have_switched(branch: Branch) -> bool:
    """A switch comes with a prompt. An order given before its first reply still goes to the other log."""
    if not branch.rounds:
        return False
    prompted = any(message.facts.typed for message in branch.messages[branch.rounds[-1].start - 1 :])
    return prompted or not branch.rounds[-1].response


def _ordered_at(tree: Tree) -> str:
    changes = ((edit.timestamp, edit.snip_metadata) for edit in tree.edits.values())
    return max((at for at, change in changes if change.paused is not None or change.pinned_files), default="")
