"""Writing to a terminal. All that comes from a log goes through `printable`, so that it stays text."""

import io
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import click

from ctxsnip.reports.escape import printable

_CHUNK = 1 << 16
_PIPE_WIDTH = 200


def examples(*pairs: tuple[str, str]) -> str:
    """Return the end of a command's help: command lines, each with what it does."""
    return "\n".join(["\b", "Examples:", *(f"  # {what[:1].upper()}{what[1:]}\n  {line}" for line, what in pairs)])


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def styled(text: str, **style: Any) -> str:
    return text if not text or os.environ.get("NO_COLOR") else click.style(text, **style)


def bear_any_text(errors: str = "backslashreplace") -> None:
    """A conversation may hold characters that the terminal's encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=errors)


def say(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def print_json(value: object) -> None:
    """Exact and safe at once: JSON escapes all but printable ASCII."""
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def page(lines: Iterable[str]) -> None:
    """Print lines that are safe already, through the user's pager where they would not fit the screen."""

    def chunks() -> Iterator[str]:
        gathered, size = list[str](), 0
        for line in lines:
            gathered += (line, "\n")
            if (size := size + len(line)) > _CHUNK:
                yield "".join(gathered)
                gathered, size = [], 0
        yield "".join(gathered)

    rest = chunks()
    first = next(rest)
    if sys.stdout.isatty() and (len(first) > _CHUNK or first.count("\n") >= shutil.get_terminal_size().lines):
        os.environ.setdefault("LESS", "FRX")
        click.echo_via_pager(chunk for chunk in chain([first], rest))
    else:
        for chunk in chain([first], rest):
            click.echo(chunk, nl=False)


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def clipped(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    if text.isascii():
        return text[: width - 1] + "…"
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"


def columns() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH


def narrowed(rows: Sequence[Sequence[str]], spare: Iterable[int]) -> list[list[str]]:
    """Drop as many of the spare columns of an aligned table, in that order, as it takes to fit the terminal."""
    kept = list(range(len(rows[0])))
    for column in spare:
        if sum(width_of(rows[0][at]) + 2 for at in kept) - 2 > columns():
            kept.remove(column)
    return [[row[at] for at in kept] for row in rows]


def aligned(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> list[list[str]]:
    """Pad each cell to its column's width."""
    widths, to_right = [max(map(width_of, column)) for column in zip(*rows, strict=True)], set(right)
    gaps = [[" " * (width - width_of(cell)) for cell, width in zip(row, widths, strict=True)] for row in rows]
    return [
        [gap[at] + cell if at in to_right else cell + gap[at] for at, cell in enumerate(row)]
        for row, gap in zip(rows, gaps, strict=True)
    ]


def by_sign(text: str, gain: float) -> str:
    return styled(text, fg="green" if gain > 0 else "red") if gain else text
