"""Warn of options that cannot do what they say. That would otherwise go unnoticed."""

import re
from difflib import get_close_matches

from ctxsnip.conversation.state import State
from ctxsnip.core.branch import Branch
from ctxsnip.core.codec import as_value
from ctxsnip.core.facts import Head
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.tools import LOADERS, unmatched

_NAME = re.compile(r"[\w.-]+")


def warn_of_unmatched(state: State, head: Head) -> None:
    """Only a first request is looked at, and no subagent's, which has fewer tools."""
    options = state.setup.options
    if not (options.tool_kinds or options.keep_tools) or state.last_sent or state.setup.parent or not head.declared:
        return
    tools = [name for name, _ in head.declared]
    offered = _names_in_opening(state.dialect, state.history.branch) if any(each in tools for each in LOADERS) else ()
    for option, glob in unmatched(options, {*tools, *offered}):
        hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(glob, tools, 1))
        state.warn(f"{glob!r} in `{option}` matches none of the agent's tools.{hint}")


def _names_in_opening(dialect: Dialect, branch: Branch) -> set[str]:
    """A client that loads tools on demand lists their names before the first reply."""
    parts = (part for each in branch.opening if each.source for part in dialect.any_parts(as_value(each.source)))
    return {name for part in parts if part.kind != "media" for name in _NAME.findall(part.text)}


def warn_of_budget(state: State, situation: Situation) -> None:
    if (given := situation.options.budget) is None or (budget := situation.budget) is None or not situation.may_edit:
        return
    if situation.last_response is None:  # the size is only a guess so far
        return
    if budget > given:
        problem = "is filled by the system prompt, the tools and the first message, so it counts for the rest only"
    elif situation.size > given:
        problem = "cannot be met: what was typed, pinned or is to be kept takes more"
    else:
        return
    state.warn(f"The budget of {given:,} tokens {problem}.")
