"""Open another program's transcript as a Session in memory, so that whatever works on a log works on it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby, islice
from pathlib import Path

from msgspec import Raw

from ctxsnip.core import entries
from ctxsnip.core.branch import Step
from ctxsnip.core.codec import Json, dumps
from ctxsnip.core.errors import DamagedLog
from ctxsnip.core.facts import Facts, Head, Usage
from ctxsnip.core.ids import derive_uuid
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.arguments import read_recall
from ctxsnip.engine.recall import recall
from ctxsnip.session.history import MALFORMED
from ctxsnip.session.session import Session
from ctxsnip.transcripts.lines import read_lines
from ctxsnip.transcripts.model import Message, Response, Stretch, Transcript
from ctxsnip.transcripts.reading import in_bulk, read_transcript
from ctxsnip.transcripts.sizes import calibrate

_LOG_HEADER = re.compile(rb'"subtype":\s*"header"')
_CLIENTS = {"claude-code": "claude", "codex": "codex", "body": "library"}


class TranscriptSession(Session):
    def recall(self, id: str | None = None, *, query: str | None = None, page: int = 1) -> str:
        """Search every message: what a snipped copy has lost is still in view in its original."""
        with self.conversation.working() as history:
            earlier, path = history.tree.ancestors(history.tree.tip)
            wanted = read_recall({"id": id, "query": query, "page": page})
            return recall([*earlier, *path], [], history.tree.view(None), history.read_forms, *wanted).text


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
        client=_CLIENTS[transcript.format],
        project=transcript.cwd,
        clock=lambda: ended,
    )
    loader = _Loader(transcript, session, ended, readable)
    for stretch in stretches:
        loader.add(stretch)
    return session


def usage_of(dialect: Dialect, response: Response) -> Usage | None:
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


def describe(transcript: Transcript, dialect: Dialect, message: Message) -> Facts:
    try:
        return dialect.describe(message.payload)
    except (*MALFORMED, RecursionError) as error:
        where = f"the message at line {message.lines[0]}" if message.lines[0] else "a message"
        raise DamagedLog(f"{transcript.path}: {where} is not in the {dialect.name} format ({error!r}).") from error


class _Loader:
    """Writes the log that ctxsnip would have kept, under the transcript's own uuids."""

    def __init__(self, transcript: Transcript, session: Session, ended: float, readable: bool) -> None:
        self._transcript, self._dialect, self._history = transcript, session.dialect, session.conversation.history
        self._ended, self._readable = ended, readable

    def add(self, stretch: Stretch) -> None:
        history, branch = self._history, self._history.branch
        carried = {message.uuid for message in stretch.messages}
        runs = groupby(branch.by_uuid, key=carried.__contains__)
        continues = tuple([*uuids][-1] for is_carried, uuids in runs if not is_carried)
        history.attach(0, [])
        log: list[entries.Entry] = []
        for message in stretch.messages:
            facts, parent = describe(self._transcript, self._dialect, message), branch.tip
            branch.append(step := Step(message.uuid, message.payload, facts))
            entry = entries.Message(
                facts.side, step.uuid, parent, entries.timestamp(message.at or self._ended), facts.digest, facts.tokens,
                round_uuid=step.rounds[0].steps[0].uuid if step.rounds else "", typed=facts.typed,
                continues=() if parent else continues,
                message=Raw(dumps(message.payload)) if self._readable else entries.HELD,
            )  # fmt: skip
            log.append(entry)
        history.record([*log, *self._events(stretch)])
        history.tree.tip = branch.tip
        history.log(self._ended)

    def _events(self, stretch: Stretch) -> Iterator[entries.Event]:
        steps = self._history.branch.steps
        snipped = [step for step in steps if step.uuid in stretch.snipped]
        view = derive_uuid(snipped[-1].uuid, "snip") if snipped else None
        before = [0, *accumulate(0 if step.uuid in stretch.snipped else _tokens(step) for step in steps)]
        turns, end = [], 0
        for sent, reply, response in stretch.turns():
            turns.append((end + len(sent), reply, response, usage_of(self._dialect, response)))
            end += len(sent) + len(reply)
        sizes = calibrate([(before[start], usage.prompt) for start, _, _, usage in turns if usage])
        # The original can be read again, which is a way back. Declaring `snip` too would put tags on messages.
        tokens = max(sizes.head, saved_head(self._transcript, self._dialect).tokens)
        head = Head(model=self._transcript.model, tokens=tokens, tools=("ctxsnip_recall",))
        for start, reply, response, usage in turns:
            estimate = sizes.covered(head.tokens + before[start], usage.prompt if usage else 0)
            entry = entries.Response(
                **self._envelope(f"response {start}", steps[start - 1].uuid if start else None, response.at),
                message_uuids=tuple(message.uuid for message in reply),
                view=view if snipped and start > snipped[-1].index else None,
                model=response.model,
                started_at=response.at or self._ended,
                usage=usage,
                estimate=estimate,
                whole_estimate=estimate,
            )
            for step in steps[start : start + len(reply)]:
                step.response = entry
            yield entry
        if snipped:
            removed, freed = tuple(step.uuid for step in snipped), sum(map(_tokens, snipped))
            change = entries.Change(removed_uuids=removed, tokens_freed=freed, trigger="model")
            at = stretch.messages[snipped[-1].index].at
            yield entries.Boundary(**self._envelope("snip", removed[-1], at), snip_metadata=change)
        yield entries.HeadChange(**self._envelope("head", steps[-1].uuid, None), head=head)

    def _envelope(self, name: str, parent: str | None, at: float | None) -> Json:
        stamp = entries.timestamp(at or self._ended)
        return {"uuid": derive_uuid(parent, name), "parent_uuid": parent, "timestamp": stamp}


def _tokens(step: Step) -> int:
    return step.facts.tokens + step.facts.thinking_tokens
