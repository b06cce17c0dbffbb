"""What is stored in place of each entry, where the caller has a `redact`.

The process keeps what was changed in memory, so that what it sends stays as it was. Any other process has only the log.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from ctxsnip.core import entries
from ctxsnip.core.branch import Branch, Message
from ctxsnip.core.codec import Json, as_value, dumps, loads, strings
from ctxsnip.core.entries import Edit, Entry, HiddenRound, MessageEntry, OwnCall, PendingSnip, Summary
from ctxsnip.core.facts import MALFORMED, Part
from ctxsnip.core.ids import short_id
from ctxsnip.core.view import View
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine import lines
from ctxsnip.engine.notes import SUMMARY_HEADING, is_summary

# From a piece of a conversation's text to what is stored in its place.
Redact = Callable[[str], str]

_FAILED, _MASK = "[not stored: redact failed]", "[redacted]"
# A provider refuses a message in which one of these has changed. None of them holds a person's or a tool's text.
_OPAQUE = frozenset(
    {"call_id", "tool_use_id", "tool_call_id", "cache_control", "kept"}
    | {"signature", "thought_signature", "encrypted_content", "encrypted_index", "redacted_content"}
)
# The same, where the value is one lower-case word.
_LABELS = frozenset({"type", "role", "status", "media_type", "format", "detail", "phase", "namespace", "execution"})
_LABEL, _PROVIDERS_ID = re.compile(r"[a-z][a-z0-9_./+-]*"), re.compile(r"[a-z]+_[\w-]{12,}")
_DATA_URL = re.compile(r"data:[\w.+-]+/[\w.+-]+;base64,\S*")
_SEALED_TYPES = ("base64", "redacted_thinking", "reasoning.encrypted")
# How our own words begin, before what they quote.
_OWN_OPENING = re.compile(
    rf"\[[A-Za-z ]+ removed by ctxsnip(?:; recall id \w+ to read it)?(?:\. From it: )?|{lines.SAID}|"
)
_WORD = re.compile(r"\w+")


class _Hidden(NamedTuple):
    """What redacting did to some messages: the words that it left nowhere in them, and those that it left."""

    gone: str
    left: set[str]

    def mask(self, found: re.Match[str]) -> str:
        word = found[0]
        is_piece = word in self.gone and (len(word) > 2 or word.isdigit() or f" {word} " in self.gone)
        return _MASK if is_piece and word not in self.left else word


class Redaction:
    def __init__(
        self, redact: Redact, dialect: Dialect, branch: Callable[[], Branch], warn: Callable[[str], object]
    ) -> None:
        self._redact, self._dialect, self._branch, self._warn = redact, dialect, branch, warn
        # As they were, where that differs: messages by uuid and digest, and events by their stored line.
        self.messages: dict[tuple[str, str], bytes] = {}
        self.events: dict[bytes, Entry] = {}
        # Notices and summaries are logged again when they move, when a headless session may have freed their rounds.
        self._quotes: dict[str, str] = {}

    def line(self, entry: Entry) -> bytes:
        stored = self._entry(entry)
        line = entries.encode(stored)
        if isinstance(entry, MessageEntry):
            if stored is not entry:
                self.messages[entry.uuid, entry.digest] = bytes(entry.message)
        elif stored != entry:
            self.events[line] = entry
        return line

    def keep_only(self, live: Container[str], view: View) -> None:
        """Let go of the originals that a headless session will not send again."""
        notes = "\n".join(view.notes.values())
        self.messages = {key: message for key, message in self.messages.items() if key[0] in live}
        self._quotes = {text: stored for text, stored in self._quotes.items() if text in notes}
        self.events = {
            line: entry
            for line, entry in self.events.items()
            if not isinstance(entry, Edit)
            or any(view.notes.get(uuid) == text for uuid, text in entry.snip_metadata.notes.items() if text)
            or any(uuid in live for uuid in entry.snip_metadata.cleared)
        }

    def _entry(self, entry: Entry) -> Entry:
        match entry:
            case MessageEntry() if entry.message:
                message = loads(bytes(entry.message))
                stored = self._message(message)
                return entry if stored == message else replace(entry, message=Raw(dumps(stored)))
            case OwnCall():
                return replace(entry, arguments=self._free(entry.arguments))
            case HiddenRound():
                return replace(entry, results=[*map(self._message, entry.results)])
            case PendingSnip():
                return replace(entry, answer=self._text(entry.answer), cleared=self._cleared(entry.cleared))
            case Summary():
                return replace(entry, text=self._summary(entry.text, entry.uuids))
            case Edit(snip_metadata=change):
                notes = self._notes(change.notes, change.removed_uuids)
                return replace(entry, snip_metadata=replace(change, cleared=self._cleared(change.cleared), notes=notes))
        return entry

    def _text(self, text: str) -> str:
        if not text or text.isspace():
            return text
        try:
            stored = self._redact(text)
        except Exception as error:  # its words may quote the text
            problem = f"raised {type(error).__name__}"
        else:
            if isinstance(stored, str):
                return stored if stored.strip() else _MASK  # providers refuse empty text
            problem = f"returned {type(stored).__name__}, not text"
        self._warn(f"`redact` {problem}, so that text was not stored, and cannot be recalled.")
        return _FAILED

    # Messages

    def _message(self, message: Json) -> Json:
        parts = self._dialect.any_parts(message)
        names = {name for part in parts if part.kind == "call" for name in (part.call_id, part.name)}
        stored: Json = self._structure(message, names)
        if stored != message:
            # A signature holds only for the very words that it came with.
            with suppress(*MALFORMED):
                if _thinking(parts) != _thinking(self._dialect.parts(stored)):
                    return self._dialect.without_thinking(stored) if self._dialect.describe(stored).thinking else stored
        return stored

    def _structure(self, value: Any, names: Container[str]) -> Any:
        """Any text that is not known to be part of the format is redacted, also in a field we have never heard of."""
        if isinstance(value, str):
            return value if _DATA_URL.fullmatch(value) else self._text(value)
        if isinstance(value, list):
            return [self._structure(each, names) for each in value]
        if not isinstance(value, dict):
            return value
        stored = dict(value)
        for key, each in value.items():
            if key in ("input", "arguments"):
                stored[key] = self._arguments(each)
            elif not _is_format(value, key, names):
                stored[key] = self._structure(each, names)
        return stored

    def _arguments(self, given: Any) -> Any:
        """Arguments that come as JSON stay JSON."""
        with suppress(ValueError):
            if isinstance(given, str) and isinstance(value := loads(given), dict):
                stored = self._free(value)
                return given if stored == value else dumps(stored).decode()
        return self._free(given)

    def _free(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._text(key): self._free(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self._free, value)]
        if value is None or isinstance(value, bool):
            return value
        stored = self._text(str(value))
        return value if stored == str(value) else stored

    # Our own words, which quote messages

    def _cleared(self, cleared: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
        by_uuid = self._branch().by_uuid
        return {
            uuid: {call_id: self._quote(text, filter(None, [by_uuid.get(uuid)])) for call_id, text in texts.items()}
            for uuid, texts in cleared.items()
        }

    def _notes(self, notes: dict[str, str], removed: Collection[str]) -> dict[str, str]:
        named = defaultdict[str, list[Message]](list)
        for message in self._branch().messages if notes else ():
            named[short_id(message.uuid)].append(message)

        def stored_line(line: lines.Line) -> lines.Line:
            return line._replace(text=self._remembered(line.text, named[line.id]))

        def stored_note(note: str) -> str:
            if is_summary(note):
                return f"{SUMMARY_HEADING}\n{self._summary(note.removeprefix(SUMMARY_HEADING).strip(), removed)}"
            rest, said = lines.taken_apart(note)
            stored = [*map(stored_line, said)]
            # A line break would start a line that has no id.
            one_line = (each._replace(text=" ".join(each.text.split("\n"))) for each in stored)
            return note if stored == said else lines.put_together(rest, one_line)

        return {uuid: stored_note(note) for uuid, note in notes.items()}

    def _summary(self, text: str, uuids: Iterable[str]) -> str:
        return self._remembered(text, filter(None, map(self._branch().by_uuid.get, uuids)))

    def _remembered(self, text: str, quoted: Iterable[Message]) -> str:
        if text not in self._quotes:
            self._quotes[text] = self._quote(text, quoted)
        return self._quotes[text]

    def _quote(self, text: str, quoted: Iterable[Message]) -> str:
        """A quotation may end in the middle of a secret, or lack what led up to it, and `redact` would not know it.

        So no word stays, and no piece of one, that `redact` has taken out of the messages that are quoted.
        """
        rest = _OWN_OPENING.sub("", text, count=1)
        if not _WORD.search(rest):
            return text
        found, stored = self._hidden(quoted), self._text(rest)
        return text.removesuffix(rest) + (_WORD.sub(found.mask, stored) if found.gone else stored)

    def _hidden(self, quoted: Iterable[Message]) -> _Hidden:
        whole = {each for message in quoted for each in (message.rounds[0].messages if message.rounds else [message])}
        given = [as_value(message.source) for message in whole if message.source]
        stored = [*map(self._message, given)]
        if stored == given:
            return _Hidden("", set())
        left = self._words(stored)
        return _Hidden(f" {' '.join(self._words(given) - left)} ", left)

    def _words(self, messages: list[Json]) -> set[str]:
        """Arguments are quoted as values, or as JSON, where an escape joins the word after it."""
        calls = [part for each in messages for part in self._dialect.any_parts(each) if part.kind == "call"]
        texts = strings([messages, [[part.text, part.arguments] for part in calls]])
        return {word for text in texts for word in _WORD.findall(text)}


def _is_format(holder: Json, key: str, names: Container[str]) -> bool:
    value = holder[key]
    if key in _OPAQUE or (key == "data" and holder.get("type") in _SEALED_TYPES):
        return True
    if not isinstance(value, str):
        return False
    if key in ("id", "name"):
        return value in names or (key == "id" and bool(_PROVIDERS_ID.fullmatch(value))) or "namespace" in holder
    return key in _LABELS and bool(_LABEL.fullmatch(value))


def _thinking(parts: Iterable[Part]) -> list[str]:
    return [part.text for part in parts if part.kind == "thinking"]
