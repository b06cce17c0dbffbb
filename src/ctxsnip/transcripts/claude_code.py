"""Read a Claude Code transcript as the Anthropic messages that it stands for."""

import re
from collections.abc import Iterable
from pathlib import Path

from ctxsnip.core.codec import Json
from ctxsnip.transcripts.claude_rows import Row, decode_fields, is_result, to_row
from ctxsnip.transcripts.claude_tree import Tree
from ctxsnip.transcripts.lines import read_rows
from ctxsnip.transcripts.model import SavedMessage, Stretch, Transcript, place_uuid

_HEX = re.compile(r"[0-9a-fA-F]{8}-?[0-9a-fA-F]{2}")
# Rows outside the tree, of which the last of each kind holds on resume.
_SETTINGS = ("custom-title", "ai-title", "tag", "agent-name", "agent-color", "agent-setting", "mode", "permission-mode")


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
    stretches = Tree(path, rows, transcript.problems).stretches()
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
