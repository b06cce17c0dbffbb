"""Redacting ctxsnip's own words that quote a conversation: notices, nudges, placeholders and summaries.

A quotation may end in the middle of a secret, or lack what led up to it, and `redact` would not know it then. So no
word stays, and no piece of one, that `redact` takes out of the messages that are quoted.

Each gap is stored with the place in a message at which its words stand. Whoever is given that message again can fill
it, and sends the same bytes as before: the cache and the thinking after a notice depend on that.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from ctxsnip.core.branch import Branch, Message
from ctxsnip.core.codec import Json, as_value, common_length, strings
from ctxsnip.core.entries import Change
from ctxsnip.core.ids import short_id
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.lines import SAID
from ctxsnip.engine.notes import SUMMARY_HEADING, is_summary

# Its start and end in the stored text. Then a message's digest, and the start and length of the words in its text.
Gap = tuple[int, int, str, int, int]

MASK = "[redacted]"
_OWN_OPENING = re.compile(
    rf"\[[A-Za-z ]+ removed by ctxsnip(?:; recall id \w+ to read it)?(?:\. From it: )?|{re.escape(SUMMARY_HEADING)}\n"
    rf"|{SAID}|"
)
# A notice's row that is about some rounds: their ids, its text, and the bracket that ends the last one.
_ROW = re.compile(r"^(?!\[)((?:\w+, )*\w+ |)(.+?)(?=\]?$)", re.M)
_WORD = re.compile(r"\w+")
# What two forms of a row are lined up by: words, and the marks at which a quotation breaks off.
_ANCHOR = re.compile(r'\w+|[…"]')
_DIGEST = 12
_NUDGE = "nudge"
# Comparing a longer row word by word would hold up the request.
_MOST_WORDS = 2000


class _Stored(NamedTuple):
    text: str
    # None where some words stand in no message.
    gaps: list[Gap] | None


class Quotations:
    def __init__(self, text: Callable[[str], str], message: Callable[[Json], Json], dialect: Dialect) -> None:
        """`text` and `message` redact one."""
        self._text, self._message, self._dialect = text, message, dialect
        # Notes are logged again when they move, by which time a headless session has freed their rounds.
        self._known: dict[str, _Stored] = {}

    def keep_only(self, notes: Iterable[str]) -> None:
        standing = "\n".join(notes)
        self._known = {text: stored for text, stored in self._known.items() if text in standing}

    def summary(self, text: str, branch: Branch, uuids: Iterable[str]) -> str:
        return self._remembered(text, _among(branch, uuids)).text

    def change(self, change: Change, branch: Branch) -> Change:
        if change.redacted:  # a fork has copied it from another log
            return change
        named = defaultdict[str, list[Message]](list)
        for message in branch.messages if change.notes or change.nudges else ():
            named[short_id(message.uuid)].append(message)
        gaps: dict[str, list[Gap]] = {}

        def stored(key: str, uuid: str, text: str) -> str:
            if key not in (uuid, f"{_NUDGE} {uuid}"):
                done = self._quotation(text, _among(branch, [uuid]))
            elif is_summary(text):
                done = self._remembered(text, _among(branch, change.removed_uuids))
            else:
                done = _joined(self._rows(text, named))
            gaps.update({key: done.gaps} if done.gaps else {})
            return done.text

        return replace(_reworded(change, stored), redacted=gaps)

    def filled(self, changes: Sequence[Change], branch: Branch) -> Iterator[Change | None]:
        """Yield each as it was before it was stored, or None where the branch lacks a message that it quotes."""
        by_digest = {message.facts.digest[:_DIGEST]: message for message in branch.messages if message.source}
        text_of = cache(lambda digest: self._flat(as_value(by_digest[digest].source)) if digest else "")
        for change in changes:

            def whole(key: str, _: str, text: str, change: Change = change) -> str:
                for start, end, digest, at, length in reversed(change.redacted.get(key, ())):
                    text = text[:start] + text_of(digest)[at : at + length] + text[end:]
                return text

            known = all(not gap[2] or gap[2] in by_digest for gaps in change.redacted.values() for gap in gaps)
            yield replace(_reworded(change, whole), redacted={}) if known else None

    def _rows(self, note: str, named: dict[str, list[Message]]) -> Iterator[_Stored]:
        """A row that opens with a bracket holds only our own words."""
        end = 0
        for row in _ROW.finditer(note):
            yield _Stored(note[end : row.start(2)], [])
            quoted = [message for name in _WORD.findall(row[1]) for message in named[name]]
            done, end = self._remembered(row[2], quoted), row.end(2)
            yield done._replace(text=done.text.replace("\n", " "))
        yield _Stored(note[end:], [])

    def _remembered(self, text: str, quoted: list[Message]) -> _Stored:
        if text not in self._known:
            self._known[text] = self._quotation(text, quoted)
        return self._known[text]

    def _quotation(self, text: str, quoted: list[Message]) -> _Stored:
        rest = _OWN_OPENING.sub("", text, count=1)
        if not _WORD.search(rest):
            return _Stored(text, [])
        rounds = (message.rounds[0].messages if message.rounds else [message] for message in quoted)
        given = {
            each.facts.digest[:_DIGEST]: as_value(each.source) for whole in rounds for each in whole if each.source
        }
        redacted = [*map(self._message, given.values())]
        stored, sources = self._text(rest), {}
        if redacted != list(given.values()):
            sources = {digest: self._flat(message) for digest, message in given.items()}
            stored = _masked(stored, sources.values(), map(self._flat, redacted))
        opening = _Stored(text.removesuffix(rest), [])
        rows, stored_rows = rest.splitlines(keepends=True), stored.splitlines(keepends=True)
        pairs = zip(rows, stored_rows, strict=True) if len(rows) == len(stored_rows) else [(rest, stored)]
        return _joined([opening, *(_Stored(after, _gaps(before, after, sources)) for before, after in pairs)])

    def _flat(self, message: Json) -> str:
        """Return all that may be quoted of a message, as it is and on one line. Stored gaps count in this text."""
        parts = (part for part in self._dialect.any_parts(message) if part.kind not in ("thinking", "media"))
        text = "\n".join(strings([[part.text, part.arguments] for part in parts]))
        return f"{text}\n{' '.join(text.split())}"


def _among(branch: Branch, uuids: Iterable[str]) -> list[Message]:
    return [branch.by_uuid[uuid] for uuid in uuids if uuid in branch.by_uuid]


def _reworded(change: Change, word: Callable[[str, str, str], str]) -> Change:
    """`word` is given a key for each text, its message's uuid, and the text."""
    return replace(
        change,
        notes={uuid: word(uuid, uuid, text) for uuid, text in change.notes.items()},
        nudges={uuid: word(f"{_NUDGE} {uuid}", uuid, text) for uuid, text in change.nudges.items()},
        cleared={
            uuid: {call_id: word(f"{uuid} {call_id}", uuid, text) for call_id, text in texts.items()}
            for uuid, texts in change.cleared.items()
        },
    )


def _masked(text: str, given: Iterable[str], redacted: Iterable[str]) -> str:
    left = {word for each in redacted for word in _WORD.findall(each)}
    gone = {word for each in given for word in _WORD.findall(each)} - left
    pieces = " ".join(gone)

    def mask(found: re.Match[str]) -> str:
        word = found[0]
        is_piece = word not in left and (len(word) > 2 or word.isdigit()) and word in pieces
        return MASK if word in gone or is_piece else word

    return _WORD.sub(mask, text) if gone else text


def _gaps(before: str, after: str, sources: dict[str, str]) -> list[Gap] | None:
    if before == after:
        return []
    old, new = list(_ANCHOR.finditer(before)), list(_ANCHOR.finditer(after))
    if len(old) > _MOST_WORDS:
        return None
    matcher = SequenceMatcher(None, [each[0] for each in old], [each[0] for each in new], autojunk=False)
    blocks = matcher.get_matching_blocks()
    same = [(old[one + at].span(), new[other + at].span()) for one, other, size in blocks for at in range(size)]
    gaps, first, start = list[Gap](), 0, 0
    for (last, next_first), (end, next_start) in [*same, ((len(before), 0), (len(after), 0))]:
        words, stand_in = before[first:last], after[start:end]
        if words != stand_in:
            lead = common_length(words, stand_in)
            tail = common_length(words[lead:][::-1], stand_in[lead:][::-1])
            words = words[lead : len(words) - tail]
            places = ((digest, text.find(words)) for digest, text in (sources if words else {"": ""}).items())
            if (place := next((each for each in places if each[1] >= 0), None)) is None:
                return None
            gaps.append((start + lead, end - tail, *place, len(words)))
        first, start = next_first, next_start
    return gaps


def _joined(pieces: Iterable[_Stored]) -> _Stored:
    texts, gaps, offset, is_whole = [], list[Gap](), 0, True
    for piece in pieces:
        texts.append(piece.text)
        gaps += [(gap[0] + offset, gap[1] + offset, *gap[2:]) for gap in piece.gaps or ()]
        offset, is_whole = offset + len(piece.text), is_whole and piece.gaps is not None
    return _Stored("".join(texts), gaps if is_whole else None)
