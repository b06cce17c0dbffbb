"""What a request's path and headers say: its dialect, its client and its conversation."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from ctxsnip.dialects.anthropic import asks_long_window
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.registry import DIALECTS

NAME_HEADER = "x-ctxsnip-conversation"
_CLAUDE_ASIDES = ("auxiliary", "compaction")
_CODEX_ASIDE = re.compile(r'"request_kind"\s*:\s*"(?!turn")')
_CODEX_FORK = re.compile(r'"forked_from_thread_id"\s*:\s*"([^"]+)"')


@dataclass(frozen=True, slots=True)
class Caller:
    client: str = ""
    # One agent's own conversation. Empty where the client names none.
    conversation: str = ""
    # The conversation that started this one, if it is a subagent's.
    parent: str = ""
    # The headers alone show that this is an aside.
    aside: bool = False
    long_window: bool = False
    # The conversation that this one is a fork of, where the client says.
    forked_from: str = ""


@lru_cache(maxsize=64)
def dialect_at(path: str) -> tuple[Dialect | None, bool]:
    """Return the dialect that a path speaks, and whether it is an aside's path."""
    for dialect in DIALECTS.values():
        for known in (dialect.path, *dialect.aside_paths) if dialect.path else ():
            # Other APIs have paths that end in /messages too, as in /threads/ID/messages.
            bare = path == known[3:] if dialect.name == "anthropic" else path.endswith(known[3:])
            if bare or path.endswith(known):
                return dialect, known != dialect.path
    return None, False


def identify(headers: Mapping[str, str]) -> Caller:
    """The mapping must ignore the case of names."""
    caller = _named(headers)
    return replace(caller, long_window=True) if asks_long_window(headers.get("anthropic-beta", "")) else caller


def is_claude_code(headers: Mapping[str, str]) -> bool:
    """The programs that it starts inherit its base URL, but not these."""
    return "x-claude-code-session-id" in headers or headers.get("user-agent", "").startswith("claude-cli/")


def _named(headers: Mapping[str, str]) -> Caller:
    if named := headers.get(NAME_HEADER):
        return Caller(conversation=named)
    if session := headers.get("x-claude-code-session-id"):
        agent = headers.get("x-claude-code-agent-id")
        aside = headers.get("x-claude-code-request-class") in _CLAUDE_ASIDES
        return Caller("claude", f"{agent}-{session}" if agent else session, session if agent else "", aside)
    if session := headers.get("x-opencode-session-id"):
        return Caller("opencode", session, headers.get("x-parent-session-id", ""))
    if thread := headers.get("thread-id"):
        about = headers.get("x-codex-turn-metadata", "")
        aside, fork = bool(_CODEX_ASIDE.search(about)), _CODEX_FORK.search(about)
        parent = headers.get("x-codex-parent-thread-id", "")
        return Caller("codex", thread, parent, aside, forked_from=fork[1] if fork else "")
    return Caller()
