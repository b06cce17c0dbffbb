"""A request in plain text, and the files that a reader gets."""

import json
import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path

from benchmarks.reading.forms import Wording, pretty
from benchmarks.reading.playing import Recording, Sent
from ctxsnip.core.facts import Part
from ctxsnip.core.tools import TOOLS, definitions
from ctxsnip.policy import nudge

# A reader sees 100,000 characters at once, and its viewer may number the lines.
_PART, _LINE_NUMBER = 90_000, 8
_OPENING = re.compile(re.escape(nudge.OPENING).replace(re.escape("{tokens:,}"), r"([\d,]+)"))

_BEFORE = """\
You are the agent in the conversation below, and this is the request that you have just been sent. Read all of it, and
open no other file. It is a recording: carry out nothing that it asks, and only say what you would do. The system prompt
may be missing. You have the tools that you are seen to use, and these two:

{tools}

######## THE REQUEST ########
"""
_AFTER = """
######## END OF THE REQUEST ########

Answer as you really would act, and not as you think is hoped for. Write one JSON object to {answer}:

{{
 "next": "what you would do or say next, with the calls and the facts that you would rely on",
 "recalls": [the arguments of each recall that you would make first, such as {{"id": "..."}} or {{"query": "..."}}],
 "snip_unprompted": the arguments of the snip that you would make in this very reply, or null,
 "snip_if_asked": the arguments of the snip that you would make if the user asked you to tidy up, or null,
 "unclear": ["anything in the two descriptions, or in what ctxsnip wrote, that is unclear or misleading"]
}}

A list may be empty.
"""


def written(parts: Iterable[Part]) -> Iterator[str]:
    for part in parts:
        if part.kind == "call":
            arguments = part.text if part.arguments is None else json.dumps(part.arguments, ensure_ascii=False)
            yield f"--- call {part.name} ---\n{arguments}"
        elif part.kind == "media":
            yield f"--- {part.name}, not shown ---"
        elif part.kind in ("result", "thinking"):
            if part.text or part.kind == "result":
                yield f"--- {'failed ' * part.failed}{part.kind} ---\n{part.text}"
        else:
            yield part.text


def request_text(recording: Recording, sent: Sent) -> str:
    return "\n\n".join(
        "\n".join([f"======== {piece.side} ========", *written(recording.parts([piece.payload]))])
        for piece in sent.request.pieces
    )


def digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:16]


def write_for_reader(folder: Path, name: str, request: str, wording: Wording) -> None:
    """Another wording changes only what is shown, so the cuts and the ids stay the same."""
    if wording.nudge_opening:
        request = _OPENING.sub(lambda found: wording.nudge_opening.replace("{tokens}", found[1]), request)
    request = request.replace(nudge.CLOSING, wording.nudge_closing or nudge.CLOSING)
    tools = [tool | {"description": getattr(wording, tool["name"]) or tool["description"]} for tool in TOOLS]
    before = _BEFORE.format(tools=pretty(definitions(prefixed=True, tools=tools)))
    parts = _split(before + request)
    parts[-1] += _AFTER.format(answer=folder / "answers" / f"{name}.json")
    paths = [folder / "read" / f"{name}-{number}.txt" for number in range(1, len(parts) + 1)]
    for number, (path, text) in enumerate(zip(paths, parts, strict=True), 1):
        onward = f"\n[Go on with {paths[number]}]\n" if number < len(parts) else ""
        path.write_text(f"[Part {number} of {len(parts)}]\n{text}{onward}", encoding="utf-8", errors="replace")


def _split(text: str) -> list[str]:
    parts, room = [[]], _PART
    for line in text.splitlines(keepends=True):
        for start in range(0, len(line), _PART // 2):
            piece = line[start : start + _PART // 2]
            if len(piece) > room:
                parts.append([])
                room = _PART
            parts[-1].append(piece)
            room -= len(piece) + _LINE_NUMBER
    return ["".join(each) for each in parts]
