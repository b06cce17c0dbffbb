"""Draw rounds for a reader to write queries for."""

import argparse
import random
import re
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from benchmarks.recall.queries import read_lines
from ctxsnip.session import Session
from ctxsnip.transcripts.opening import open_transcript

# A search among fewer rounds is too easy, and a smaller round is seldom cut.
FEWEST_ROUNDS, SMALLEST_ROUND = 30, 300


def conversations(corpus: Path, only: list[str]) -> list[Path]:
    paths = sorted(path for path in corpus.rglob("*.json*") if path.is_file())
    return [path for path in paths if not only or any(word in str(path.relative_to(corpus)) for word in only)]


def sizeable_rounds(session: Session) -> list[str]:
    """Return the ids of the rounds that hold a result and are worth cutting."""
    rounds = defaultdict(list)
    for record in session.records():
        if record.round_uuid:
            rounds[record.round_uuid].append(record)
    answered = [records for records in rounds.values() if records[-1].side == "user"]
    sizeable = [records for records in answered if sum(record.tokens for record in records) >= SMALLEST_ROUND]
    return [records[-1].id for records in sizeable] if len(answered) >= FEWEST_ROUNDS else []


def abridged(text: str, most: int) -> str:
    """Share the room among a round's parts, and show the start, middle and end of a long one."""
    parts = re.split(r"^(?=--- .* ---$)", text, flags=re.MULTILINE)[1:]
    room, shown = most, {}
    for left, part in zip(range(len(parts), 0, -1), sorted(parts, key=len), strict=True):
        share, middle = room // left, len(part) // 2
        pieces = part[: share // 2], part[middle : middle + share // 4], part[len(part) - share // 4 :]
        shown[part] = part if len(part) <= share else " […] ".join(pieces)
        room -= min(share, len(part))
    return "".join(map(shown.get, parts))


def export(given: argparse.Namespace) -> None:
    used = {(each["file"], each.get("id")) for path in given.skip for each in read_lines(path)}
    candidates = [
        (path, name)
        for path in conversations(given.corpus, given.only)
        for name in sizeable_rounds(open_transcript(path).session)
        if (str(path.relative_to(given.corpus)), name) not in used
    ]
    chosen = sorted(random.Random(given.seed).sample(candidates, min(given.count, len(candidates))))
    for path, pairs in groupby(chosen, key=lambda pair: pair[0]):
        session = open_transcript(path).session
        print(f"\n######## file: {path.relative_to(given.corpus)}")
        for _, name in pairs:
            print(f"\n#### id: {name}\n{abridged(session.recall(name), given.characters)}")
