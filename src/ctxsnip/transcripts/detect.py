"""Recognise a saved conversation by its content, and read it."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct

from ctxsnip.core.errors import DamagedLog
from ctxsnip.transcripts.bodies import read_body
from ctxsnip.transcripts.claude_code import read_claude_code
from ctxsnip.transcripts.codex import read_codex
from ctxsnip.transcripts.lines import NoConversation, RowDecoder, read_lines
from ctxsnip.transcripts.model import Transcript

Lines = Iterable[tuple[int, bytes]]

_LINES_TO_RECOGNISE = 2000
_CODEX_ROWS = ("session_meta", "response_item", "event_msg", "turn_context")
_CLAUDE_CODE_ROWS = ("summary", "file-history-snapshot")


class _Signs(Struct, rename="camel"):
    type: Any = None
    uuid: Any = None
    session_id: Any = None
    payload: Raw = Raw()


_signs = RowDecoder(_Signs)


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pause the cycle collector, which would walk a growing heap again and again and find nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if not gc.get_freeze_count():  # this ages what was made, without the walk that is otherwise due at once
                gc.freeze()
                gc.unfreeze()
            gc.enable()


@in_bulk()
def read_transcript(path: Path | str) -> Transcript:
    """Read a Claude Code transcript, a Codex rollout or a saved request body, plain or xz."""
    path = Path(path)
    lines = read_lines(path)
    looked_at: list[tuple[int, bytes]] = []
    transcript = _recognise(lines, looked_at)(path, chain(looked_at, lines))
    if not any(stretch.messages for stretch in transcript.stretches):
        if transcript.problems:
            raise DamagedLog(f"{path}: It holds no message that can be read: {transcript.problems[0]}.")
        raise NoConversation(f"{path}: It holds no messages.")
    return transcript


def _recognise(
    lines: Iterator[tuple[int, bytes]], looked_at: list[tuple[int, bytes]]
) -> Callable[[Path, Lines], Transcript]:
    for number, line in islice(lines, _LINES_TO_RECOGNISE):
        looked_at.append((number, line))
        try:
            signs = _signs(line)
        except (ValueError, RecursionError):
            continue
        if signs.type in _CODEX_ROWS and signs.payload:
            return read_codex
        if signs.type and (signs.uuid or signs.session_id or signs.type in _CLAUDE_CODE_ROWS):
            return read_claude_code
    return read_body
