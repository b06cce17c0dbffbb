"""Which conversation a request belongs to, as far as its headers say."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

AGENTS = ("claude", "codex", "opencode")
_CODEX_ERRAND = re.compile(r'"request_kind"\s*:\s*"(?!turn")')


@dataclass(frozen=True, slots=True)
class Caller:
    client: str = ""
    # One agent's own conversation. Empty where the client names none.
    conversation: str = ""
    # The conversation that started this one, if it is a subagent's.
    parent: str = ""
    # The headers alone show that this is no turn of the conversation.
    aside: bool = False
    long_window: bool = False


def asks_long_window(betas: str) -> bool:
    return "context-1m" in betas


def identify(headers: Mapping[str, str]) -> Caller:
    """The mapping must ignore the case of names."""
    caller = _named(headers)
    return replace(caller, long_window=True) if asks_long_window(headers.get("anthropic-beta", "")) else caller


def _named(headers: Mapping[str, str]) -> Caller:
    if named := headers.get("x-ctxsnip-conversation"):
        return Caller(conversation=named)
    if session := headers.get("x-claude-code-session-id"):
        agent = headers.get("x-claude-code-agent-id")
        return Caller("claude", f"{agent}-{session}", session) if agent else Caller("claude", session)
    if session := headers.get("x-opencode-session-id"):
        return Caller("opencode", session, headers.get("x-parent-session-id", ""))
    if thread := headers.get("thread-id"):
        aside = bool(_CODEX_ERRAND.search(headers.get("x-codex-turn-metadata", "")))
        return Caller("codex", thread, headers.get("x-codex-parent-thread-id", ""), aside)
    return Caller()
