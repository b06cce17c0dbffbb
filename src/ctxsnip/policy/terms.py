"""What a text holds that a model could not guess, and what a prompt is about."""

import re
from itertools import repeat
from typing import NamedTuple

from ctxsnip.policy.actions import files_in, last_part

_WORD_BYTES = bytes(byte if bytes([byte]).isalnum() or byte == ord("_") else ord(" ") for byte in range(256))
# Unlike an ordinary word, a name is in snake_case or camelCase, or has digits.
_NAME = re.compile(rb"(?=.{6}).*?(?:[_0-9]|[a-z][A-Z])")
# Line numbers and diff signs are no part of a line.
_MARGIN = "0123456789 \t\r+-:|→".encode()
_SHORTEST_LINE = 24
# Of a huge text, this much of each end is read.
_MOST_READ = 100_000

_MOST_POINTED, _OWN_WORDS = 12, 400
_ATTACHED = re.compile(r"(?<!\S)@\S{1,300}")
_ASCII_NAME = re.compile(r"\.?\w++(?:[.-]\w++)*+", re.ASCII)
_QUOTED = re.compile(r"[\"`“]([^\"`”\n]{1,200})[\"`”]")
_OPENING, _CLOSING = "\"'`(<[*@", "\"'`)>]*,.;:!?"
# Words are compared by their first letters, which is stemming enough. In a script with no spaces, any two will do.
_TOPIC_WORD = re.compile(r"(?<![^\W\d_])[^\W\d_\u2e80-\ud7ff]{5}|[\u2e80-\ud7ff]{2}")


class Terms(NamedTuple):
    """What a text holds that a model could not guess: its names, and its longer lines, as hashes."""

    names: frozenset[int] = frozenset()
    lines: frozenset[int] = frozenset()

    def without(self, others: set[int]) -> "Terms":
        return Terms(self.names - others, self.lines - others)


def words_in(data: bytes) -> set[bytes]:
    return set(data.translate(_WORD_BYTES).split())


def terms_in(text: str) -> Terms:
    data = ends_of(text).encode(errors="replace")
    names = filter(_NAME.match, words_in(data))
    lines = [line for line in map(bytes.strip, data.split(b"\n"), repeat(_MARGIN)) if len(line) >= _SHORTEST_LINE]
    # Hashing a line inside a tuple keeps one that is a single name apart from that name.
    return Terms(frozenset(map(hash, names)), frozenset(map(hash, zip(lines))))


def mentions_in(typed: str) -> frozenset[str]:
    """Return the files that a user points to, and the words by which they may point to anything else."""
    typed = ends_of(typed)
    files = files_in(typed)
    if pasted := len(files) > _MOST_POINTED:
        # Something was pasted, such as a trace. The user's own words are around it, or after an @.
        files = files_in(" ".join([typed[:_OWN_WORDS], typed[-_OWN_WORDS:], *_ATTACHED.findall(typed)]))
    words = {word.lstrip(_OPENING).rstrip(_CLOSING) for word in set(typed.split())}
    # A name may have no space after it, as in Chinese or before an apostrophe. One in quotes may have some inside.
    inner = () if pasted else (*_ASCII_NAME.findall(typed), *_QUOTED.findall(typed), *words)
    return files.union(words, map(last_part, inner))


def topic_of(text: str) -> frozenset[str]:
    return frozenset(_TOPIC_WORD.findall(ends_of(text).lower()))


def ends_of(text: str) -> str:
    return text if len(text) <= 2 * _MOST_READ else f"{text[:_MOST_READ]}\n{text[-_MOST_READ:]}"
