"""Split a request body into its fields and messages without decoding them, and join it again.

A conversation's next body nearly always begins with the bytes of its last, up to the final few messages, where
breakpoints move. Those bytes are compared, never parsed.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Raw

from ctxsnip.core.codec import Json, dumps, without_surrogates
from ctxsnip.core.errors import NotUnderstood, PastLimit

_UNSETTLED = 4
_PROBE = 64
_STRETCH = 2 << 20
# Twice what Anthropic takes.
_MOST_MESSAGES = 200_000
_NEXT_MESSAGE = re.compile(rb'\}, ?\{"(?:role|type)"')
_KEY = re.compile(rb'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_BETWEEN = re.compile(rb"\s*[\[,]\s*")
_read_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_read_list = msgspec.json.Decoder(list[Raw]).decode


@dataclass(slots=True)
class Body:
    data: bytes
    history_field: str
    # Every field but the history, whose place is kept by an empty value.
    fields: dict[str, bytes]
    messages: list[bytes]
    # Where the history's first message starts, and how many are settled and where the next one starts.
    first_at: int
    settled: int
    settled_at: int

    def is_continued_by(self, data: bytes) -> bool:
        end = self.settled_at
        probe = max(0, end - _PROBE)
        # The end first: other conversations share the beginning.
        return (
            self.settled > 0
            and data.startswith(self.data[probe:end], probe)
            and data.startswith(memoryview(self.data)[:end])
        )


def split(data: bytes, history_field: str, continued: Body | None = None) -> Body:
    """`continued` must be a body that `data` continues. Raises NotUnderstood and PastLimit.

    The parser holds the interpreter, so a large body is read in stretches. Each ends at a guess at where a message
    does. If the body, closed there, is valid JSON, the guess was right.
    """
    at, stretch = continued.settled_at if continued else 0, _STRETCH
    while guess := _NEXT_MESSAGE.search(data, at + stretch):
        try:
            continued = _split(data, history_field, continued, guess.start() + 1)
            at, stretch = guess.start(), _STRETCH
        except NotUnderstood:
            stretch *= 2
    return _split(data, history_field, continued, None)


def _split(data: bytes, history_field: str, continued: Body | None, end: int | None) -> Body:
    known: list[bytes] = []
    view, skipped = memoryview(data), 0
    if continued:
        known, skipped = continued.messages[: continued.settled], continued.settled_at - continued.first_at
    opening = view[: continued.first_at if continued else 0]
    whole = not continued and not end
    text = data if whole else b"".join([opening, view[len(opening) + skipped : end], b"]}" if end else b""])
    try:
        try:
            fields, starts, messages = _parse(text, text, history_field)
        except msgspec.DecodeError:
            fields, starts, messages = _parse(text, without_surrogates(text), history_field)
    except ValueError as error:
        raise NotUnderstood("it is not a JSON object with a list of messages") from error
    if end and next(reversed(fields)) != history_field:
        raise NotUnderstood("the guess lay in another list")
    if len(known) + len(messages) > _MOST_MESSAGES:
        raise PastLimit(f"{_MOST_MESSAGES:,} messages")
    unsettled = max(0, len(starts) - (1 if end else _UNSETTLED))
    return Body(
        data, history_field, fields, known + messages, starts[0], len(known) + unsettled, starts[unsettled] + skipped
    )


def _parse(text: bytes, readable: bytes, history_field: str) -> tuple[dict[str, bytes], list[int], list[bytes]]:
    """The parser gives each value's length but not its place, so walk the text alongside it."""
    fields: dict[str, bytes] = {}
    starts: list[int] = []
    messages: list[bytes] = []
    at = 0
    for name, value in _read_fields(readable).items():
        at = _past(_KEY, readable, at)
        if not readable.startswith(value, at):
            raise ValueError("a key is repeated")
        fields[name] = b"" if name == history_field else text[at : at + len(value)]
        inner = at
        for message in _read_list(value)[: _MOST_MESSAGES + 1] if name == history_field else ():
            inner = _past(_BETWEEN, readable, inner)
            starts.append(inner)
            messages.append(text[inner : (inner := inner + len(message))])
        at += len(value)
    if not messages or _KEY.match(readable, at):
        raise ValueError("no messages, or a key is repeated")
    return fields, starts, messages


def _past(pattern: re.Pattern[bytes], text: bytes, at: int) -> int:
    if (match := pattern.match(text, at)) is None:
        raise ValueError("a key is repeated")
    return match.end()


@dataclass(frozen=True, slots=True)
class Joined:
    """A body that is never held in one piece: copying megabytes once more would double our delay."""

    opening: bytes
    messages: Sequence[bytes]
    closing: bytes

    def __len__(self) -> int:
        commas = max(0, len(self.messages) - 1)
        return len(self.opening) + sum(map(len, self.messages)) + commas + len(self.closing)

    def chunks(self, size: int) -> Iterator[bytes]:
        """Yield the body in chunks of about `size` bytes, as far as its messages are of like size."""
        messages = self.messages
        count = max(1, size * len(messages) // len(self))
        for start in range(0, len(messages), count):
            batch = list(messages[start : start + count])
            if start:
                batch.insert(0, b"")
            else:
                batch[0] = self.opening + batch[0]
            if start + count >= len(messages):
                batch[-1] += self.closing
            yield b",".join(batch)


def join(body: Body, messages: Sequence[bytes], changed: Json) -> Joined:
    fields = body.fields | {name: dumps(value) for name, value in changed.items()}
    written = [dumps(name) + b":" + value for name, value in fields.items()]
    at = list(fields).index(body.history_field) + 1
    return Joined(b"{" + b",".join(written[:at]) + b"[", messages, b",".join([b"]", *written[at:]]) + b"}")
