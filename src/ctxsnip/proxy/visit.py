"""What may be said about a request in metrics and logs: figures and names of our own, never a path or a header."""

from aiohttp import web
from msgspec import Struct

from ctxsnip.core.entries import Boundary
from ctxsnip.proxy.relay import EXCHANGE, REPLY

# As nginx has it.
HUNG_UP = 499


class Visit(Struct, omit_defaults=True):
    # A dialect's name, "mcp", "health", "metrics" or "other".
    route: str
    status: int
    seconds: float = 0.0
    tenant: str = ""
    conversation: str = ""
    # As the provider reported them.
    fresh_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    # Estimated: how much less was sent than the client had sent.
    removed_tokens: int = 0
    # This request was the first under a new boundary.
    cut: bool = False

    def read(self, request: web.Request) -> None:
        """Take what the relay has left on a request."""
        if (exchange := request.get(EXCHANGE)) is None:
            return
        self.conversation, turn = exchange.conversation.key, exchange.turn
        if (reply := request.get(REPLY)) is None:
            return
        self.removed_tokens = max(0, turn.whole_estimate - turn.estimate)
        edits, view = exchange.conversation.tree.edits, turn.view
        while not self.cut and (edit := edits.get(view or "")) and edit.parent_uuid == turn.tip:
            self.cut, view = isinstance(edit, Boundary), edit.previous
        if usage := reply.usage:
            self.fresh_tokens, self.output_tokens = usage.fresh, usage.output
            self.cache_read_tokens, self.cache_write_tokens = usage.read, usage.written
