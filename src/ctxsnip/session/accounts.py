"""What a conversation has cost, and what it would have cost otherwise."""

from ctxsnip.core.codec import Json
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import Reply
from ctxsnip.core.options import Options
from ctxsnip.dialects.base import Dialect
from ctxsnip.session.turn import Turn


class Accounts:
    def __init__(self, dialect: Dialect, options: Options) -> None:
        self._dialect, self._options = dialect, options

    def tally(self, previous: Response | None, response: Response, turn: Turn, reply: Reply) -> Json:
        """Return the conversation's running totals, this response included."""
        return {"requests": (previous.tally.get("requests", 0) if previous else 0) + 1}
