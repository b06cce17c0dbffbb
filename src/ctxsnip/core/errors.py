"""Errors that a user can act on. The command prints their text, with no traceback."""


class CtxsnipError(Exception):
    """The text says what is wrong and what to do next."""


class DamagedLog(CtxsnipError):
    """A line of a log or transcript cannot be read. The file is left as it is."""


class NoSuchConversation(CtxsnipError):
    """No log has this name."""


class NotUnderstood(CtxsnipError, ValueError):
    """A request is not in the shape that its dialect describes."""


class PastLimit(CtxsnipError):
    """A request is larger, or more deeply nested, than ctxsnip takes."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"The request is past ctxsnip's limit of {limit}.")


class TooDeep(PastLimit):
    def __init__(self) -> None:
        # Python itself gives up somewhat deeper than this, with a RecursionError.
        super().__init__("300 levels of nesting")


class Unreachable(CtxsnipError):
    """The provider gave no response."""


class StoreUnavailable(CtxsnipError):
    """The store cannot be read or written just now."""
