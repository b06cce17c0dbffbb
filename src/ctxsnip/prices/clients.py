"""Where a client compacts. That is by a window of its own, which is often smaller than the model's.

The figures are what Claude Code's `/autocompact` and `codex debug models` say, and where the clients were seen to
compact against a scripted provider.
"""

import re
from functools import lru_cache

from ctxsnip.core.windows import Chosen

_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?")
_CLAUDE_OLD, _CLAUDE_NEW, _CLAUDE_NEW_FROM = 200_000, 400_000, (4, 7)
_CODEX = 272_000
_CODEX_OTHERS = {
    **dict.fromkeys(("gpt-6.2-sol", "gpt-6.1-sol", "gpt-6.1-terra"), 500_000),
    "gpt-daybreak-red-latest": 372_000,
    "gpt-5.3-codex-spark": 128_000,
}
# Codex compacts at this share of its window. Claude Code keeps this many tokens free, and stands for all others.
CODEX_SHARE, _RESERVE = 0.9, 33_000
# Claude Code takes a percentage of what is left after this room for a reply.
_REPLY = 20_000
CODING_AGENTS = ("claude", "codex", "opencode")
# Their summarisers count the uncut history, so the size of our prompt says nothing of when they fire.
COUNT_UNCUT = ("langchain", "openai-agents")


def claude_version(model: str) -> tuple[int, int]:
    """Return zeros for a name that gives none."""
    found = _CLAUDE_VERSION.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


@lru_cache(maxsize=256)
def own_window(client: str, model: str) -> int:
    """Return zero where the client goes by the model's window. A name that ends in "[1m]" has the long one."""
    if client == "codex":
        return _CODEX_OTHERS.get(model, _CODEX)
    if client == "claude" and any(version := claude_version(model)):
        if version >= _CLAUDE_NEW_FROM:
            return _CLAUDE_NEW
        return 0 if model.endswith("[1m]") else _CLAUDE_OLD
    return 0


def compacts_at(client: str, window: int) -> int:
    if client == "codex":
        return round(CODEX_SHARE * window)
    return window - (_RESERVE if client in CODING_AGENTS and window > 2 * _RESERVE else min(_RESERVE, window // 6))


def chosen_limit(chosen: Chosen, listed: int) -> int:
    """Return the size at which settings make a client compact, whatever its window. `listed` is the model's."""
    part = round(chosen.percent / 100 * (min(chosen.window or listed, listed) - _REPLY))
    return min((size for size in (chosen.limit, part) if size > 0), default=listed)
