"""From the tree of a Claude Code transcript to its live branch, in the order of a request.

The live branch is the path from the newest message back to the start. Three things lie off that path and still
belong to it: the results of parallel calls, each a child of its own call; pieces of a streamed response; and the
messages that a compaction kept, which follow its summary wherever they are saved.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from sys import maxsize

from ctxsnip.core.errors import DamagedLog
from ctxsnip.transcripts.claude_rows import Kept, Row

_SPOKEN = ("reply", "typed", "result")
_line = attrgetter("line")


class Tree:
    def __init__(self, path: Path, rows: list[Row], problems: list[str]) -> None:
        self._path, self._problems = path, problems
        self._by_uuid: dict[str, Row] = {}
        for row in rows:
            # A resume or a compaction may save a row again. The first copy has its true place.
            if row.uuid:
                self._by_uuid.setdefault(row.uuid, row)
        self._rows = list(self._by_uuid.values())
        self._links = [row for row in self._rows if row.kind != "unseen"]
        self._children: dict[str | None, list[Row]] = defaultdict(list)
        self._pieces: dict[str, list[Row]] = defaultdict(list)
        self._keepers: dict[str, list[Row]] = defaultdict(list)
        for row in self._rows:
            self._children[row.parent].append(row)
            if row.reply:
                self._pieces[row.reply].append(row)
            if row.kept:
                self._keepers[row.kept.tail_uuid or (row.kept.uuids or [""])[-1]].append(row)

    def stretches(self) -> list[list[Row]]:
        """Return the rows of each stretch between compactions, oldest first."""
        paths = self._walk()
        seen = {row.uuid for path in paths for row in path}
        stretches: list[list[Row]] = []
        for path, following in zip_longest(paths, paths[1:]):
            if following and following[0].kind != "compaction" and _replies(path) <= _replies(following):
                continue  # some versions resumed by saving everything again, under new uuids
            span = range(path[0].line, following[0].line if following else maxsize)
            rows = list(self._with_siblings(path, span, seen))
            if rows[0].kept and stretches:
                rows = _with_kept(rows, rows[0].kept, stretches[-1])
            stretches.append(rows)
        return stretches

    def _leaf(self) -> Row | None:
        spoken = [row for row in self._links if row.kind in _SPOKEN]
        if not spoken:
            return None
        # The last line is not always the leaf: a row may be saved before its parent.
        row, seen = spoken[-1], set()
        while row.uuid not in seen and (children := self._children.get(row.uuid)):
            seen.add(row.uuid)
            child = max(children, key=lambda child: (child.kind != "unseen", child.line))
            if child.kind == "compaction":  # one that never got its summary
                break
            row = child
        return row

    def _walk(self) -> list[list[Row]]:
        paths: list[list[Row]] = [[]]
        seen: set[str] = set()
        row, earliest = self._leaf(), len(self._links)
        while row:
            seen.add(row.uuid)
            paths[-1].append(row)
            parent = self._parent(row)
            if parent and parent.uuid in seen:
                raise DamagedLog(
                    f"{self._path}: line {row.line} names line {parent.line} as its parent, which makes a cycle."
                )
            if row.kind == "compaction" or not row.parent:
                paths.append([])
            if parent is None:
                # The parent was never saved, or is in a damaged line: what was written just before stands in.
                earliest = min(earliest, bisect_left(self._links, row.line, key=_line))
                while earliest and self._links[earliest - 1].uuid in seen:
                    earliest -= 1
                parent = self._links[earliest - 1] if earliest else None
                if parent and row.parent and row.kind not in ("compaction", "unseen"):
                    self._problems.append(
                        f"line {row.line} names a missing parent, and was joined to line {parent.line}"
                    )
            row = parent
        return [path[::-1] for path in reversed(paths) if path]

    def _parent(self, row: Row) -> Row | None:
        if row.kind != "compaction":
            # What follows a compaction may hang on the last kept message, which is saved before the boundary.
            for boundary in reversed(self._keepers.get(row.parent or "", ())):
                anchor = self._by_uuid.get(boundary.kept.anchor_uuid) if boundary.kept else None
                if anchor and anchor.line < row.line:
                    return anchor
        return self._by_uuid.get(row.parent or "")

    def _with_siblings(self, path: list[Row], span: range, seen: set[str]) -> Iterator[Row]:
        """Yield the path, with each response's stray pieces and results put in their places."""
        reply = ""
        round_: list[Row] = []
        for row in path:
            if row.kind == "typed" or (row.kind == "reply" and row.reply != reply):
                yield from self._completed(round_, reply, span, seen)
                round_, reply = [], row.reply
            round_.append(row)
        yield from self._completed(round_, reply, span, seen)

    def _completed(self, round_: list[Row], reply: str, span: range, seen: set[str]) -> list[Row]:
        if not reply:
            return round_
        strays = _unseen((row for row in self._pieces.pop(reply, ()) if row.line in span), seen)
        # Below the path's last row lie only the next message and branches that were rewound.
        waiting = [row for row in round_ if row.kind in ("reply", "result") or row is not round_[-1]] + strays
        while waiting:
            children = self._children.get(waiting.pop().uuid, ())
            found = _unseen((child for child in children if child.kind in ("result", "beside", "unseen")), seen)
            strays += found
            waiting += found
        strays = [row for row in strays if row.kind != "unseen"]
        return sorted(round_ + strays, key=lambda row: (row.kind != "reply", row.line)) if strays else round_


def _replies(rows: list[Row]) -> set[str]:
    return {row.reply for row in rows if row.reply}


def _unseen(rows: Iterable[Row], seen: set[str]) -> list[Row]:
    fresh = [row for row in rows if row.uuid not in seen]
    seen.update(row.uuid for row in fresh)
    return fresh


def _with_kept(rows: list[Row], kept: Kept, before: list[Row]) -> list[Row]:
    if kept.uuids:
        wanted = set(kept.uuids)
        carried = [row for row in before if row.uuid in wanted]
    else:
        uuids = [row.uuid for row in before]
        start = uuids.index(kept.head_uuid) if kept.head_uuid in uuids else len(uuids)
        carried = before[start : uuids.index(kept.tail_uuid) + 1 if kept.tail_uuid in uuids else None]
    after = next((index for index, row in enumerate(rows) if row.uuid == kept.anchor_uuid), 0) + 1
    return rows[:after] + carried + rows[after:]
