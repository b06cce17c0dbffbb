"""Read a Claude Code transcript as the Anthropic messages that it stands for: its live branch, in a request's order.

The live branch is the path from the newest message back to the start. Three things lie off that path and still
belong to it: the results of parallel calls, each a child of its own call; pieces of a streamed response; and the
messages that a compaction kept, which follow its summary wherever they are saved.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from sys import maxsize

from ctxsnip.core.codec import Json
from ctxsnip.core.errors import DamagedLog
from ctxsnip.transcripts.claude_rows import Kept, Row, decode_fields, is_result, to_row
from ctxsnip.transcripts.lines import read_rows
from ctxsnip.transcripts.model import SavedMessage, Stretch, Transcript, place_uuid

_SPOKEN = ("reply", "typed", "result")
_line = attrgetter("line")
_HEX = re.compile(r"[0-9a-fA-F]{8}-?[0-9a-fA-F]{2}")
# Rows outside the tree, of which the last of each kind holds on resume.
_SETTINGS = ("custom-title", "ai-title", "tag", "agent-name", "agent-color", "agent-setting", "mode", "permission-mode")


class RowTree:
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


def read_claude_code(path: Path, lines: Iterable[tuple[int, bytes]]) -> Transcript:
    transcript = Transcript(path=path, format="claude-code", dialect="anthropic", stretches=[])
    settings: dict[str, int] = {}

    def parse(number: int, line: bytes) -> Row | None:
        fields = decode_fields(line)
        if fields.uuid:
            transcript.session_id = fields.session_id or transcript.session_id
            transcript.cwd = transcript.cwd or fields.cwd or ""  # the first one names the project's folder
        elif fields.type in _SETTINGS:
            settings[fields.type] = number
        return to_row(number, fields)

    rows = list(read_rows(path, lines, parse, transcript.problems))
    # Old versions saved subagents' rows among their parent's.
    transcript.subagent = all(row.sidechain for row in rows if row.kind != "unseen")
    rows = [row for row in rows if transcript.subagent or not row.sidechain]
    snipped = {uuid for row in rows for uuid in row.snips or ()}
    stretches = RowTree(path, rows, transcript.problems).stretches()
    earlier: set[int] = set()
    for stretch_rows in stretches:
        stretch = Stretch()
        for group in _grouped(stretch_rows, stretch.opening):
            message = _message(group, carried=group[0].line in earlier)
            stretch.messages.append(message)
            if snipped and _names_all(snipped, group):
                stretch.snipped.add(message.uuid)
        earlier = {row.line for row in stretch_rows}
        if stretch.messages:
            transcript.stretches.append(stretch)
    for stretch in transcript.stretches[-1:]:
        stretch.messages[-1].lines += sorted(settings.values())
    return transcript


def _grouped(rows: list[Row], opening: list[int]) -> list[list[Row]]:
    """Gather rows into messages: a response's pieces, then its results, and each typed message apart."""
    groups: list[list[Row]] = []
    pieces: list[Row] = []
    results: list[Row] = []
    waiting: list[object] = []
    for row in rows:
        if row.kind == "reply":
            if not pieces or row.reply != pieces[0].reply:
                pieces, results, waiting = [], [], []
                groups += [pieces, results]
            pieces.append(row)
            waiting += [block.get("id") for block in row.blocks if block.get("type") == "tool_use"]
        elif row.kind == "result":
            wanted = [block for block in row.blocks if _is_wanted(block, waiting)]
            row.blocks, row.whole = wanted, row.whole and len(wanted) == len(row.blocks)
            if row.blocks and not pieces:
                groups.append([row])
            elif row.blocks:
                results.append(row)
        elif row.kind == "typed" or (row.kind == "beside" and not groups):
            groups.append([row])
        elif groups:
            groups[-1].append(row)
        else:
            opening.append(row.line)
    merged: list[list[Row]] = []
    for group in groups:
        if any(row.blocks for row in group):
            merged.append(group)
        elif merged:
            merged[-1] += [row for row in group if row.kind != "reply"]
    return merged


def _names_all(uuids: set[str], rows: list[Row]) -> bool:
    spoken = [row for row in rows if row.kind in ("reply", "result", "typed")]
    return bool(spoken) and all(row.uuid in uuids for row in spoken)


def _is_wanted(block: Json, waiting: list[object]) -> bool:
    """A result whose call is gone, or already answered, cannot be sent."""
    if not is_result(block):
        return True
    if (call := block.get("tool_use_id")) in waiting:
        waiting.remove(call)
        return True
    return False


def _message(rows: list[Row], *, carried: bool) -> SavedMessage:
    blocks = [block for row in rows for block in row.blocks]
    first = next((row for row in rows if row.kind == "result"), None) or next(row for row in rows if row.blocks)
    response = None
    if first.kind == "reply":
        role = "assistant"
        pieces = [row.response for row in rows if row.response]
        if pieces and not carried:
            # Each piece repeats the usage as it then stood.
            response = pieces[0]
            response.usage = max((piece.usage or {} for piece in pieces), key=_output_tokens) or None
    else:
        role = "user"
        blocks.sort(key=lambda block: not is_result(block))
    payload = {"role": role, "content": blocks}
    uuid = first.uuid if _HEX.match(first.uuid) else place_uuid(first.uuid, 0)  # short ids are made from hex digits
    return SavedMessage(uuid, payload, [row.line for row in rows], first.at, response, all(row.whole for row in rows))


def _output_tokens(usage: dict[str, object]) -> int:
    tokens = usage.get("output_tokens")
    return tokens if isinstance(tokens, int) else 0
