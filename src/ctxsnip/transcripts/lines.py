"""The lines of a saved file, plain or xz, within limits, and the rows that they hold."""

import lzma
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from ctxsnip.core.codec import dumps, loads
from ctxsnip.core.errors import CtxsnipError, DamagedLog

MAX_LINE_BYTES = 128 << 20  # the largest request that a provider takes
MAX_BYTES = 2 << 30
MAX_LINES = 2_000_000
MAX_EXPANSION = 2000  # of an xz file; transcripts reach about 20
MAX_DAMAGED_LINES = 1000

_XZ = b"\xfd7zXZ\0"
_BUFFER = 1 << 18

T = TypeVar("T")


class NotATranscript(CtxsnipError):
    """The file is of no kind that we read."""


class NoConversation(NotATranscript):
    """A client made the file, and then nothing was said."""


def read_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each line that is not blank, with its number."""
    number = size = 0
    try:
        with BufferedReader(FileIO(path), _BUFFER) as raw:
            stored = path.stat().st_size
            packed = raw.peek(len(_XZ)).startswith(_XZ)
            limit = min(MAX_BYTES, max(MAX_LINE_BYTES, stored * MAX_EXPANSION)) if packed else MAX_BYTES
            readline = (BufferedReader(lzma.open(raw), _BUFFER) if packed else raw).readline  # noqa: SIM115
            while line := readline(MAX_LINE_BYTES + 1):
                number += 1
                size += len(line)
                if len(line) > MAX_LINE_BYTES:
                    raise DamagedLog(f"{path}: line {number} is longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
                if max(size, stored) > limit:
                    raise DamagedLog(f"{path}: its content is larger than the limit of {limit >> 20:,} MB.")
                if number > MAX_LINES:
                    raise DamagedLog(f"{path}: it has more than the limit of {MAX_LINES:,} lines.")
                # Not only on the first line: files get joined.
                line = line.removeprefix(BOM_UTF8)
                if line and not line.isspace():
                    yield number, line
    except (lzma.LZMAError, EOFError) as error:
        raise DamagedLog(f"{path}: the xz data is damaged after line {number} ({error}).") from error
    except OSError as error:
        raise CtxsnipError(f"{path}: {error.strerror or error}.") from error


def pick_lines(path: Path, numbers: list[int]) -> Iterator[bytes]:
    """Yield these lines in this order, holding only those that come early in the file."""
    wanted = set(numbers)
    early: dict[int, bytes] = {}
    lines = read_lines(path)
    for number in numbers:
        while number not in early:
            found, line = next(lines, (0, b""))
            if not found:
                raise DamagedLog(f"{path}: line {number} has gone since the file was read. Try again.")
            if found in wanted:
                early[found] = line
        yield early.pop(number)


class RowDecoder(Generic[T]):
    """Decodes the fields that a Struct names and skips the rest, which is most of a transcript."""

    def __init__(self, shape: type[T]) -> None:
        self._shape = shape
        self._decode = msgspec.json.Decoder(shape).decode
        self._raw = {f.encode_name for f in msgspec.structs.fields(shape) if f.type is msgspec.Raw}  # type: ignore[arg-type]

    def __call__(self, line: bytes) -> T:
        try:
            return self._decode(line)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            value = loads(line)  # takes half a surrogate pair, and raises on real damage
            if isinstance(value, dict):
                value |= {key: msgspec.Raw(dumps(value[key])) for key in self._raw & value.keys()}
            return msgspec.convert(value, self._shape)


_decode_raw = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def raw_fields(line: bytes) -> dict[str, Any]:
    """Split a row into its fields, unparsed, to change a few and write the rest as they were."""
    try:
        return _decode_raw(line)
    except msgspec.DecodeError:
        return {key: msgspec.Raw(dumps(value)) for key, value in loads(line).items()}


def read_rows(
    path: Path, lines: Iterable[tuple[int, bytes]], parse: Callable[[int, bytes], T | None], problems: list[str]
) -> Iterator[T]:
    """Yield what `parse` makes of each line. Lines that it cannot read are added to `problems`."""
    for number, line in lines:
        try:
            row = parse(number, line)
        except (ValueError, RecursionError) as error:
            # A last line with no end is still being written, or was cut short by a crash.
            if line.endswith(b"\n") or isinstance(error, msgspec.ValidationError):
                problems.append(f"line {number} is damaged and was skipped: {cause(error)}")
            if len(problems) > MAX_DAMAGED_LINES:
                raise DamagedLog(f"{path}: over {MAX_DAMAGED_LINES:,} lines cannot be read; {problems[0]}") from error
        else:
            if row is not None:
                yield row


def cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)
