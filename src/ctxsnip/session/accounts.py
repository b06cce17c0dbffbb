"""What a conversation has cost, and what it would have cost otherwise."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from ctxsnip.core.codec import Json
from ctxsnip.core.cost import Billed, Tally
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import Reply
from ctxsnip.core.options import Options
from ctxsnip.dialects.base import Dialect
from ctxsnip.session.turn import Turn

if TYPE_CHECKING:
    from ctxsnip.session.shadow import Shadow


class Accounts:
    def __init__(self, dialect: Dialect, options: Options) -> None:
        self._dialect, self._options = dialect, options
        self._shadow: Shadow | None = None

    def tally(self, previous: Response | None, response: Response, turn: Turn, reply: Reply) -> Json:
        """Return the conversation's running totals, this response included: a stored `Tally`."""
        described = turn.calls_seen or not reply.usage
        said = [self._dialect.describe(message) for message in reply.messages] if described else []
        ours = [call.name in turn.tools for facts in said for call in facts.calls]
        billed = Billed(
            at=turn.started_at,
            usage=reply.usage,
            estimate=turn.estimate,
            whole_estimate=turn.whole_estimate,
            asked=turn.lifetime,
            sent="1h" if turn.lifetime and turn.placed.tail == "1h" else turn.lifetime,
            cut=previous is not None and previous.view != turn.view,
            calls_us=any(ours),
            only_calls_us=bool(ours) and all(ours),
            output_estimate=sum(facts.tokens + facts.thinking_tokens for facts in said),
        )
        before = Tally.of(previous.tally if previous else {})
        tally = before.after(billed, turn.model)
        if self._options.shadow and reply.messages:
            share, token_share = self._twin().saving(turn, reply)
            tally = replace(
                tally,
                would_save=before.would_save + share * (tally.cost - before.cost),
                would_save_tokens=before.would_save_tokens + round(token_share * tally.prompt),
            )
        return tally.stored()

    def _twin(self) -> "Shadow":
        # A shadow is a conversation itself, with accounts of its own.
        from ctxsnip.session.shadow import Shadow

        self._shadow = self._shadow or Shadow(self._dialect, self._options)
        return self._shadow
