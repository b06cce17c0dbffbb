"""Would the model have had to recall? Its recorded next call shows what it needed."""

import re
from collections.abc import Iterable, Iterator

from ctxsnip.conversation.request import Outgoing
from ctxsnip.core.codec import as_value, shared_length, strings
from ctxsnip.core.cost import AFTER_SUMMARY
from ctxsnip.core.facts import BYTES_PER_TOKEN, Part
from ctxsnip.dialects.base import Dialect

_WORD = re.compile(r"\b[A-Za-z_]\w{5,}")
# A plain word can be guessed. One like snake_case, camelCase or utf8 has to be seen.
_COINED = re.compile(r"_|[a-z][A-Z0-9]")
_QUOTING_ARGUMENTS = ("old_string", "old_str", "oldString")
_PATCHED_LINE = re.compile(r"^[- ](.*)", re.MULTILINE)
_SHORTEST_QUOTE = 24
# No model writes the summary of the client alone. The last of what was said stands in for it, up to this many bytes.
_SUMMARY = AFTER_SUMMARY * BYTES_PER_TOKEN


class Misses:
    """Follows one history: all that was said in it, and what is still in view, with ctxsnip and without."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._said, self._in_view = bytearray(), bytearray()
        self._compacted = 0
        self._keys: list[str] = []
        self._starts: list[int] = []
        self._texts: dict[str, bytes] = {}

    def add(self, parts: Iterable[Part]) -> None:
        self._said += text_of(parts)

    def compact(self) -> None:
        """The client alone would compact here."""
        self._compacted = max(0, len(self._said) - _SUMMARY)

    def missed(self, reply: list[Part], sent: Outgoing) -> tuple[bool, bool]:
        """Whether the reply's calls use a name, or quote a line, that is out of view: with ctxsnip, and without."""
        needs = {need.encode(errors="replace") for part in reply if part.kind == "call" for need in needed_by(part)}
        said, ours = self._said, False
        if needs and sent.entry.view:
            self._look_at(sent)
            ours = any(self._in_view.rfind(need) < 0 and need in said for need in needs)
        since = self._compacted
        return ours, bool(since) and any(0 <= said.rfind(need) < since for need in needs)

    def _look_at(self, sent: Outgoing) -> None:
        pieces = sent.pieces
        keys = [piece.key for piece in pieces]
        same = shared_length(keys, self._keys)
        if same < len(self._starts):
            del self._in_view[self._starts[same] :], self._starts[same:]
        for piece in pieces[same:]:
            if piece.key not in self._texts:
                self._texts[piece.key] = text_of(self._dialect.parts(as_value(piece.payload)))
            self._starts.append(len(self._in_view))
            self._in_view += self._texts[piece.key]
        self._keys = keys


def text_of(parts: Iterable[Part]) -> bytes:
    texts = (
        text
        for part in parts
        if part.kind not in ("thinking", "media")
        for text in strings(part.arguments or part.text)
    )
    return "\n".join([*texts, ""]).encode(errors="replace")


def needed_by(call: Part) -> Iterator[str]:
    for text in strings(call.arguments or call.text):
        yield from filter(_COINED.search, set(_WORD.findall(text)))
        quoted = _PATCHED_LINE.findall(text) if text.startswith("*** Begin Patch") else []
        yield from _long(quoted)
    for name in _QUOTING_ARGUMENTS:
        yield from _long(str((call.arguments or {}).get(name, "")).splitlines())


def _long(lines: list[str]) -> Iterator[str]:
    return (line for line in map(str.strip, lines) if len(line) >= _SHORTEST_QUOTE)
