"""Which thinking a cut costs.

A provider that checks signatures refuses all thinking after any change, and the layout leaves that out by itself.
Any other takes it back, so there it stays, unless a cut rewrites its place and it is older than the last finished turn.
"""

import re
from functools import lru_cache

from ctxsnip.core.branch import Branch

_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)")
_BINDS_FROM = 5


@lru_cache(maxsize=256)
def binds(model: str, *, listed: bool) -> bool:
    """Whether a signature holds only after the very same messages. A name that is not listed may hide any model."""
    if version := _CLAUDE_VERSION.search(model):
        return int(version[1]) >= _BINDS_FROM
    return not listed or "claude" in model


def last_finished_turn(branch: Branch) -> int:
    """Return the position at which it starts. A turn ends with a reply that makes no call."""
    ends = (each for each in reversed(branch.rounds) if not each.calls)
    next(ends, None)
    before = next(ends, None)
    return before.messages[-1].index + 1 if before else 0
