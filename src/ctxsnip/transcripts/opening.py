"""Open another program's transcript as a Session in memory, so that whatever works on a log works on it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from pathlib import Path

from ctxsnip.core import entries
from ctxsnip.core.errors import DamagedLog
from ctxsnip.core.facts import HIGHEST_SCALE, LOWEST_SCALE, MALFORMED, Facts, Head, Usage, token_scale
from ctxsnip.core.options import Options
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.text_agents import recognise
from ctxsnip.session import Session, conversation_of
from ctxsnip.transcripts.detect import in_bulk, read_transcript
from ctxsnip.transcripts.lines import read_lines
from ctxsnip.transcripts.model import SavedMessage, SavedResponse, Stretch, Transcript

_TOLERANCE = 0.2
_LOG_HEADER = re.compile(rb'"subtype":\s*"header"')
CLIENTS = {"claude-code": "claude", "codex": "codex", "body": "library"}


@dataclass(frozen=True, slots=True)
class Calibration:
    """What a transcript's reported usage says about the sizes that we estimate."""

    # Real tokens for each estimated one.
    scale: float = 1.0
    # The system prompt and tools, in estimated tokens. They are seldom saved, but the first request held them.
    head: int = 0

    def covered(self, estimate: int, reported: int) -> int:
        """Return the estimate that a reported size stands for.

        A request that went through a pruning proxy was smaller than its transcript, and a resume sends all of that.
        """
        implied = round(reported / self.scale)
        return estimate if not reported or abs(implied - estimate) < _TOLERANCE * estimate else implied


def calibrate(requests: Sequence[tuple[int, int]]) -> Calibration:
    """Each request is the estimate of its messages, and the prompt size that was reported for it."""
    if not requests:
        return Calibration()
    growths = [(after[0] - before[0], after[1] - before[1]) for before, after in pairwise(requests)]
    # Growth far from the estimate is no measure of it: something was cut, cleared or not saved.
    sound = [(guess, real) for guess, real in growths if guess > 0 and LOWEST_SCALE <= real / guess <= HIGHEST_SCALE]
    scale = token_scale(sum(real for _, real in sound), sum(guess for guess, _ in sound))
    estimate, reported = requests[0]
    return Calibration(scale, max(0, round(reported / scale) - estimate))


class TranscriptSession(Session):
    def recall(self, id: str | None = None, *, query: str | None = None, page: int = 1) -> str:
        """Search every message: what a snipped copy has lost is still in view in its original."""
        return conversation_of(self).recall({"id": id, "query": query, "page": page}, everywhere=True)


@dataclass(frozen=True)
class Opened:
    transcript: Transcript
    session: Session


def is_transcript(path: Path) -> bool:
    """Whether a file is anything but one of ctxsnip's own logs."""
    # Not by parsing: a log with a damaged header is still a log, and is refused as one.
    return not any(_LOG_HEADER.search(line) for _, line in islice(read_lines(path), 3))


@in_bulk()
def open_transcript(path: Path | str) -> Opened:
    transcript = read_transcript(path)
    return Opened(transcript, load(transcript, transcript.stretches))


def load(transcript: Transcript, stretches: list[Stretch], *, readable: bool = True) -> Session:
    """A session that is not `readable` can cut, but not show or recall: it holds no second copy of the messages."""
    times = (message.at for stretch in reversed(stretches) for message in reversed(stretch.messages))
    ended = next(filter(None, times), None) or transcript.path.stat().st_mtime
    session = TranscriptSession(
        transcript.session_id or transcript.path.name.partition(".")[0] or None,
        store=":memory:",
        dialect=transcript.dialect,
        client=CLIENTS[transcript.format],
        project=transcript.cwd,
        clock=lambda: ended,
    )
    conversation = conversation_of(session)
    for stretch in stretches:
        described = [(each.payload, describe(transcript, conversation.dialect, each)) for each in stretch.messages]
        facts = [each for _, each in recognise(conversation.dialect, Options(), (), None, described)]
        saved = [
            (each.uuid, each.payload, said, each.at or ended)
            for each, said in zip(stretch.messages, facts, strict=True)
        ]
        sizes = [each.tokens + each.thinking_tokens for each in facts]
        conversation.load(saved, [*_events(transcript, conversation.dialect, stretch, sizes, ended)], readable=readable)
    return session


def usage_of(dialect: Dialect, response: SavedResponse) -> Usage | None:
    try:
        usage = (
            dialect.read_reply({"content": [], "output": [], "usage": response.usage}).usage if response.usage else None
        )
        return usage if usage and usage.prompt > 0 and usage.output >= 0 else None
    except MALFORMED:
        return None


def saved_head(transcript: Transcript, dialect: Dialect) -> Head:
    try:
        return dialect.read_head(transcript.head)
    except MALFORMED as error:
        raise DamagedLog(
            f"{transcript.path}: its tools or system prompt are not in the {dialect.name} format."
        ) from error


def describe(transcript: Transcript, dialect: Dialect, message: SavedMessage) -> Facts:
    try:
        return dialect.describe(message.payload)
    except (*MALFORMED, RecursionError) as error:
        where = f"the message at line {message.lines[0]}" if message.lines[0] else "a message"
        raise DamagedLog(f"{transcript.path}: {where} is not in the {dialect.name} format ({error!r}).") from error


def _events(
    transcript: Transcript, dialect: Dialect, stretch: Stretch, tokens: list[int], ended: float
) -> Iterator[entries.Event]:
    """Yield the events that ctxsnip would have logged. `tokens` has each message's estimated size."""
    messages = stretch.messages
    if not messages:
        return
    snipped = [at for at, message in enumerate(messages) if message.uuid in stretch.snipped]
    boundary = None
    if snipped:
        removed, freed = tuple(messages[at].uuid for at in snipped), sum(tokens[at] for at in snipped)
        change = entries.Change(removed_uuids=removed, tokens_freed=freed, trigger="model")
        made = entries.envelope("snip", removed[-1], messages[snipped[-1]].at or ended)
        boundary = entries.Boundary(**made, snip_metadata=change)
    before = [
        0,
        *accumulate(0 if each.uuid in stretch.snipped else size for each, size in zip(messages, tokens, strict=True)),
    ]
    requests, end = [], 0
    for sent, reply, response in stretch.requests():
        requests.append((end + len(sent), reply, response, usage_of(dialect, response)))
        end += len(sent) + len(reply)
    sizes = calibrate([(before[start], usage.prompt) for start, _, _, usage in requests if usage])
    # The original can be read again, which is a way back. Declaring `snip` too would put tags on messages.
    head_tokens = max(sizes.head, saved_head(transcript, dialect).tokens)
    head = Head(model=transcript.model, tokens=head_tokens, tools=("ctxsnip_recall",))
    for start, reply, response, usage in requests:
        estimate = sizes.covered(head.tokens + before[start], usage.prompt if usage else 0)
        yield entries.Response(
            **entries.envelope(f"response {start}", messages[start - 1].uuid if start else None, response.at or ended),
            message_uuids=tuple(message.uuid for message in reply),
            view=boundary.uuid if boundary and start > snipped[-1] else None,
            model=response.model,
            started_at=response.at or ended,
            usage=usage,
            estimate=estimate,
            whole_estimate=estimate,
        )
    if boundary:
        yield boundary
    yield entries.HeadChange(**entries.envelope("head", messages[-1].uuid, ended), head=head)
