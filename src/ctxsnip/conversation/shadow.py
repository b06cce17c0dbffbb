"""Shadow mode: play each real request a second time, as ctxsnip would have sent it, and count the difference."""

from collections.abc import Sequence

from msgspec.structs import replace

from ctxsnip.conversation.simulation import Reported, Simulation
from ctxsnip.conversation.uncompacted import Uncompacted, for_lack_of_room
from ctxsnip.core.codec import Payload
from ctxsnip.core.cost import Counted, Tally
from ctxsnip.core.facts import Reply, token_scale
from ctxsnip.core.options import Options
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.outgoing import Outgoing


class Shadow:
    def __init__(self, dialect: Dialect, options: Options) -> None:
        self._dialect, self._simulation = dialect, Simulation(dialect, options)
        self._uncompacted = Uncompacted(dialect)
        # The last request and its reply as they were played, and the client's summary that has been left out.
        self._played: tuple[Sequence[Payload], Sequence[Payload]] = ((), ())
        self._summary: tuple[int, str] | None = None

    def __call__(self, real: Outgoing, reply: Reply, request: Counted, before: Tally, after: Tally) -> Tally:
        """Return the tally `after` this request, with what ctxsnip would have saved on it."""
        simulation, model = self._simulation, real.model
        so_far, head = simulation.tally, real.head
        # 1 for a compaction that cuts would have prevented, and -1 where one turns out to have been only put off.
        avoided = int(
            request.compacted
            and simulation.has_room()
            and for_lack_of_room(before.prompt, model, by_itself=before.compacts_by_itself(request))
        )
        if avoided:
            self._uncompacted = Uncompacted(self._dialect, [*self._played[0], *self._played[1]], real.messages)
            self._summary = max(_summaries(real, len(real.pieces)), default=None)
            # Its breakpoint may have gone with the summary.
            head = replace(head, tail_breakpoint=real.entry.lifetime)
        elif self._summary and (
            not simulation.has_room() or self._summary not in _summaries(real, self._summary[0] + 1)
        ):
            avoided = 0 if request.compacted or simulation.has_room() else -1
            self._uncompacted, self._summary = Uncompacted(self._dialect), None
        messages, usage = self._uncompacted.history(real.messages), reply.usage
        self._played = messages, reply.messages
        scale = token_scale(after.prompt, real.entry.estimate)
        reported, in_time = None, real.entry.started_at - before.at <= model.seconds(real.entry.lifetime)
        if usage and usage.prompt:
            held = request.parent.prompt if request.follows and not request.compacted else 0
            reported = Reported(usage, held, in_time)
        output = usage.output if usage else request.output
        played = simulation.play(
            head, model, messages, reply.messages, at=real.entry.started_at, output=output, scale=scale, real=reported
        )
        # A request proves nothing if it read what one that was not played left in the cache: before a restart, or
        # one that was interrupted.
        unplayed = (before.requests and not so_far.requests) or (request.forecast.others and not in_time)
        if not played or (unplayed and not request.compacted and usage and 2 * usage.read > usage.prompt):
            return after
        saved = after.cost - before.cost - (simulation.tally.cost - so_far.cost)
        thinking = 0 if model.drops_reasoning else round((request.thinking - simulation.thinking) * scale)
        return replace(
            after,
            would_save=before.would_save + saved,
            would_save_tokens=before.would_save_tokens + after.prompt - played.usage.prompt,
            would_save_thinking=before.would_save_thinking + thinking,
            would_avoid=before.would_avoid + avoided,
            guessed=after.guessed if model.known else after.guessing(would_save=saved),
        )


def _summaries(real: Outgoing, end: int) -> list[tuple[int, str]]:
    """Return the places and names of the client's summaries among a request's first messages."""
    messages = enumerate(piece.message for piece in real.pieces[:end])
    return [(at, message.facts.digest) for at, message in messages if message and message.facts.summary]
