"""The rule for our own failures: the conversation goes on, and the user is told once."""

from collections.abc import Callable
from typing import TypeVar

from ctxsnip.core.errors import CtxsnipError, NotUnderstood, PastLimit, StoreUnavailable, TooDeep
from ctxsnip.core.facts import Answer

T = TypeVar("T")
Warn = Callable[[str], object]

_MOST_WARNINGS = 1000


class UnknownCall(CtxsnipError):
    """The text is for the model."""


class Warnings:
    """Tells each warning once, and remembers only the latest."""

    def __init__(self, tell: Warn) -> None:
        self._tell = tell
        self.given: list[str] = []

    def warn(self, text: str) -> bool:
        if new := text not in self.given:
            self.given = [*self.given[-_MOST_WARNINGS:], text]
            self._tell(text)
        return new


def or_untouched(begin: Callable[[], T], warn: Warn) -> T | None:
    """Before a request: None if it must go as it came. Raises only where sending it could do harm."""
    try:
        return begin()
    except RecursionError:
        raise TooDeep from None
    except (PastLimit, StoreUnavailable):  # for the second, other machines may have made cuts that we cannot read
        raise
    except NotUnderstood as error:
        warn(f"A request was sent untouched: {error}.")
    except Exception as error:
        warn(f"A request was sent untouched, because ctxsnip failed on it ({type(error).__name__}).")
    return None


def or_lost_track(follow: Callable[[], T], warn: Warn) -> T | None:
    """After a request: its response is paid for, so no failure of ours may keep it from the client."""
    try:
        return follow()
    except Exception as error:
        warn(f"ctxsnip could not follow a response ({type(error).__name__}). The conversation goes on.")
        return None


def failed_call(tool: str, error: Exception, warn: Warn) -> Answer:
    """During a call to one of our tools: an error would end the agent's run, and leave the call without a result."""
    if isinstance(error, UnknownCall):
        return Answer(str(error), failed=True)
    cause = str(error).rstrip(".") if isinstance(error, CtxsnipError) else type(error).__name__
    warn(f"A call to {tool} failed: {cause}.")
    told = cause if isinstance(error, StoreUnavailable) else "ctxsnip failed"
    return Answer(f"Nothing was done: {told}. Go on, and call {tool} again later if you still need it.", failed=True)
