"""What a client's own transcript says has happened since ctxsnip last heard from it. Only its end is read."""

import glob
import mmap
import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal

from ctxsnip.core.codec import loads
from ctxsnip.core.facts import MALFORMED
from ctxsnip.transcripts.claude_rows import decode_fields, to_row
from ctxsnip.transcripts.model import seconds
from ctxsnip.transcripts.places import claude_code_folder, codex_folder, opencode_database

# "bypassed": a prompt has been answered that we never saw. "compacted": the next request will open with a summary.
News = Literal["", "bypassed", "compacted"]
# A row's kind, and its time.
_Row = tuple[str, float | None]


def news(client: str, session: str, heard: float) -> News:
    found: News = ""
    answered = False
    for kind, at in _in_database(session) if client == "opencode" else _in_file(client, session):
        if at is None or kind not in ("typed", "reply", "compaction"):
            continue
        if at <= heard:
            break
        if kind == "typed" and answered:
            return "bypassed"
        if kind == "compaction":
            found = "compacted"
        answered |= kind == "reply" and not found
    return found


def _in_file(client: str, session: str) -> Iterator[_Row]:
    if client not in _CLIENTS:
        return
    folder, pattern, read = _CLIENTS[client]
    with suppress(OSError, ValueError):  # an empty file cannot be mapped
        paths = folder().glob(pattern.format(glob.escape(session)))
        for line in _backwards(max(paths, key=lambda path: path.stat().st_mtime)):
            with suppress(*MALFORMED, RecursionError):  # the client may be writing it
                yield read(line)


def _in_database(session: str) -> Iterator[_Row]:
    import sqlite3

    address = opencode_database(os.environ)
    newest_first = "SELECT data FROM message WHERE session_id = ? ORDER BY time_created DESC"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0.2, uri=True)) as database:
        for (message,) in database.execute(newest_first, [session]):
            with suppress(*MALFORMED, RecursionError):
                yield _opencode_row(loads(message))


def _backwards(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = len(data)
        while end > 0:
            start = data.rfind(b"\n", 0, end - 1) + 1
            yield from reversed(data[start:end].removeprefix(BOM_UTF8).splitlines())  # a lone CR ends a line too
            end = start


def _claude_row(line: bytes) -> _Row:
    row = to_row(0, decode_fields(line))
    # Claude Code writes some replies itself.
    return ("", None) if not row or row.sidechain or (row.kind == "reply" and not row.response) else (row.kind, row.at)


def _codex_row(line: bytes) -> _Row:
    row: Any = loads(line)
    kind = "compaction" if row["type"] == "compacted" else ""
    if row["type"] == "response_item":
        item = row["payload"]
        is_reply = item.get("role") == "assistant" or item["type"].endswith("_call")
        kind = "typed" if item.get("role") == "user" else "reply" if is_reply else ""
    return kind, seconds(row["timestamp"])


def _opencode_row(message: Any) -> _Row:
    # The output of a `!` command is saved as a reply too, but no model has finished it.
    answer = "" if not message.get("finish") else "compaction" if message.get("summary") else "reply"
    return "typed" if message["role"] == "user" else answer, message["time"]["created"] / 1000


_CLIENTS = {
    "claude": (claude_code_folder, "*/{}.jsonl", _claude_row),
    # A rewind starts another file, with a second id after the thread's.
    "codex": (codex_folder, "*/*/*/rollout-*-{}*.jsonl", _codex_row),
}
