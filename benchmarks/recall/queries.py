"""Files of queries for `recall`, and the rounds that they are about. benchmarks/README.md gives the format."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

# Called as `Session.recall` is.
Recall = Callable[..., str]


def read_lines(path: Path) -> list[dict]:
    """Read a file of queries, or of verdicts."""
    found = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            found += [json.loads(text)] if (text := line.decode("utf-8-sig").strip()) else []
        except ValueError as error:
            raise SystemExit(f"{path}, line {number}: not JSON in UTF-8 ({error}).") from error
    return found


def by_file(queries: Iterable[dict]) -> Iterator[tuple[str, Iterator[dict]]]:
    return groupby(sorted(queries, key=itemgetter("file")), key=itemgetter("file"))


def holds(text: str, wanted: str) -> bool:
    return "".join(wanted.split()) in "".join(text.split())


def whole(recall: Recall, name: str) -> str:
    first = recall(name)
    pages = int(found[1]) if (found := re.match(r"\[Page 1 of (\d+)", first)) else 1
    return first + "".join(recall(name, page=page).partition("\n")[2] for page in range(2, pages + 1))
