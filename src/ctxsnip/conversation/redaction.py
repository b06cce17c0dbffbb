"""What is stored in place of each entry, where the caller has a `redact`.

The process keeps what was changed in memory, so that what it sends stays as it was. Any other process has only the log.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from ctxsnip.conversation.quotations import MASK, Quotations
from ctxsnip.core import entries
from ctxsnip.core.branch import Branch
from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.entries import Change, Edit, Entry, HiddenRound, MessageEntry, OwnCall, PendingSnip, Summary
from ctxsnip.core.facts import MALFORMED, Part
from ctxsnip.core.ids import short_id
from ctxsnip.core.tools import read_ids
from ctxsnip.core.tree import Tree
from ctxsnip.core.view import View
from ctxsnip.dialects.base import Dialect

# From a piece of a conversation's text to what is stored in its place.
Redact = Callable[[str], str]

_FAILED = "[not stored: redact failed]"
# A provider refuses a message in which one of these has changed. Each is one unbroken string of the provider's.
_OPAQUE = frozenset(
    {"call_id", "tool_use_id", "tool_call_id", "tool_id", "caller_id", "approval_request_id", "file_id", "container_id"}
    | {"signature", "thought_signature", "encrypted_content", "encrypted_index", "redacted_content"}
)
# The same, where the value is one lower-case word.
_LABELS = frozenset({"type", "role", "status", "media_type", "format", "detail", "phase", "namespace", "execution"})
_LABEL, _PROVIDERS_ID = re.compile(r"[a-z][a-z0-9_./+-]*"), re.compile(r"[a-z]+_[\w-]{12,}")
# Any other key is no field of a format's: a program's own data may be keyed by an address or a number.
_FIELD = re.compile(r"[a-z_]\w*", re.ASCII)
_DATA_URL = re.compile(r"data:[\w.+-]+/[\w.+-]+;base64,\S*")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{256,}=*")
_SEALED_TYPES = ("base64", "redacted_thinking", "reasoning.encrypted")
# Media that may be given by its address, and the kind of text that can stand in its place.
_LINKED = dict.fromkeys(("image", "document", "image_url"), "text")
_LINKED |= dict.fromkeys(("input_image", "input_file"), "input_text")
_NO_LINK = "[not stored: media at a redacted address]"
# An answer shortens a longer word to this.
_LONGEST_ECHO = 40
_KNOWN_BY_ID = ("item_reference", "mcp_approval_request")


class Redaction:
    def __init__(
        self, redact: Redact, dialect: Dialect, branch: Callable[[], Branch], warn: Callable[[str], object]
    ) -> None:
        self._redact, self._dialect, self._branch, self._warn = redact, dialect, branch, warn
        # As they were, where that differs: messages by uuid and digest, and events by their stored line.
        self.messages: dict[tuple[str, str], bytes] = {}
        self.events: dict[bytes, Entry] = {}
        self._quotations = Quotations(self._text, self._message, dialect)
        # The latest round whose reasoning was stored without its encrypted copy.
        self._unsealed: str | None = None

    def line(self, entry: Entry) -> bytes:
        stored = self._entry(entry)
        line = entries.encode(stored)
        if isinstance(entry, MessageEntry):
            if stored is not entry:
                self.messages[entry.uuid, entry.digest] = bytes(entry.message)
        elif stored != entry:
            self.events[line] = entry
        return line

    def fill_in(self, tree: Tree) -> None:
        """Give the cuts that other processes have stored their words back, from the messages that the client sends."""
        if not (stored := [edit for edit in tree.edits.values() if edit.snip_metadata.redacted]):
            return
        changes = self._quotations.filled([edit.snip_metadata for edit in stored], self._branch())
        for edit, change in zip(stored, changes, strict=True):
            if change:
                self.events[entries.encode(edit)] = whole = replace(edit, snip_metadata=change)
                tree.reword(whole)

    def keep_only(self, live: Container[str], view: View) -> None:
        """Let go of the originals that a headless session will not send again."""
        self.messages = {key: message for key, message in self.messages.items() if key[0] in live}
        self._quotations.keep_only(view.notes.values())
        self.events = {line: entry for line, entry in self.events.items() if _may_be_sent(entry, live, view)}

    def without_echo(self, answer: str, arguments: Any) -> str:
        """An answer names what a call gave as an id and is none. `redact` would not know such a piece of a secret."""
        gone = set(read_ids(str(arguments))).difference(read_ids(str(self._free(arguments))))
        for word in gone and gone - {short_id(uuid) for uuid in self._branch().by_uuid}:
            answer = re.sub(rf"\b(?:{word}|{word[:_LONGEST_ECHO]})\b", MASK, answer)
        return answer

    def _entry(self, entry: Entry) -> Entry:
        match entry:
            case MessageEntry() if entry.message:
                message = loads(bytes(entry.message))
                stored = self._unpaired(entry, message, self._message(message))
                return entry if stored == message else replace(entry, message=Raw(dumps(stored)))
            case OwnCall():
                return replace(entry, arguments=self._free(entry.arguments))
            case HiddenRound():
                return replace(entry, results=[*map(self._message, entry.results)])
            case PendingSnip():
                texts = Change(removed_uuids=(), tokens_freed=0, trigger="model", cleared=entry.cleared)
                cleared = self._quotations.change(texts, self._branch()).cleared
                return replace(entry, answer=self._text(entry.answer), cleared=cleared)
            case Summary():
                return replace(entry, text=self._quotations.summary(entry.text, self._branch(), entry.uuids))
            case Edit():
                return replace(entry, snip_metadata=self._quotations.change(entry.snip_metadata, self._branch()))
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
                return stored if stored.strip() else MASK  # providers refuse empty text
            problem = f"returned {type(stored).__name__}, not text"
        self._warn(f"`redact` {problem}, so that text was not stored, and cannot be recalled.")
        return _FAILED

    # Messages

    def _message(self, message: Json) -> Json:
        parts = self._dialect.any_parts(message)
        names = {name for part in parts if part.kind == "call" for name in (part.call_id, part.name)}
        stored: Json = self._structure(message, names)
        with suppress(*MALFORMED):
            # A signature, or an encrypted copy, holds only for the very words that it came with.
            if stored != message and _thinking(parts) != _thinking(self._dialect.parts(stored)):
                if self._dialect.describe(stored).thinking:
                    return self._dialect.without_thinking(stored)
                stored.pop("encrypted_content", None)
        return stored

    def _unpaired(self, entry: MessageEntry, given: Json, stored: Json) -> Json:
        """In Responses, an item's id names what the provider holds, and pairs reasoning with what follows it.

        Reasoning that has lost its encrypted copy may be held nowhere, so the rest of its reply goes without ids.
        """
        if given.get("encrypted_content") and "encrypted_content" not in stored:
            self._unsealed = entry.round_uuid
        is_reply = entry.type == "assistant" and entry.round_uuid == self._unsealed
        if is_reply and stored.get("type") not in _KNOWN_BY_ID:
            return {key: value for key, value in stored.items() if key != "id"}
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
            if key in ("input", "arguments", "json"):
                stored[key] = self._arguments(each)
            elif not _is_format(value, key, names):
                stored[key] = self._structure(each, names)
        stored = _apart((key if _FIELD.fullmatch(key) else self._text(key), each) for key, each in stored.items())
        # The provider would fetch what is left of the address, and refuse each request from then on.
        if stored != value and (kind := _LINKED.get(str(value.get("type")))) and _links(stored) != _links(value):
            return {"type": kind, "text": _NO_LINK}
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
            return _apart((self._text(key), self._free(each)) for key, each in value.items())
        if isinstance(value, list):
            return [*map(self._free, value)]
        if value is None or isinstance(value, bool):
            return value
        stored = self._text(str(value))
        return value if stored == str(value) else stored


def _apart(pairs: Iterable[tuple[str, Any]]) -> Json:
    """Keys that `redact` has made alike are numbered, so that none of their values is lost."""
    table, met = Json(), Counter[str]()
    for key, value in pairs:
        name = key
        while name in table:
            met[key] += 1
            name = f"{key} ({met[key] + 1})"
        table[name] = value
    return table


def _may_be_sent(entry: Entry, live: Container[str], view: View) -> bool:
    if isinstance(entry, Summary):
        return any(uuid in live and not view.hides(uuid) for uuid in entry.uuids)
    if not isinstance(entry, Edit):
        return False
    change = entry.snip_metadata
    stands = any(text and view.notes.get(uuid) == text for uuid, text in change.notes.items())
    return stands or any(uuid in live for uuid in (*change.cleared, *change.nudges))


def _is_format(holder: Json, key: str, names: Container[str]) -> bool:
    value = holder[key]
    if key == "cache_control" or (key == "data" and holder.get("type") in _SEALED_TYPES):
        return True
    if key == "kept":  # an adapter's own reason
        return "role" in holder
    if not isinstance(value, str):
        return False
    if key in ("data", "file_data", "result"):  # media, in OpenAI's forms
        return holder.get("type") != "text" and bool(_BASE64.fullmatch(value))
    if key in _OPAQUE:
        return " " not in value
    if key in ("id", "name"):
        return value in names or (key == "id" and bool(_PROVIDERS_ID.fullmatch(value))) or "namespace" in holder
    return key in _LABELS and bool(_LABEL.fullmatch(value))


def _links(block: Json) -> list[str]:
    holders = (block, block.get("source"), block.get("image_url"))
    found = (each.get(key) for each in holders if isinstance(each, dict) for key in ("url", "image_url", "file_url"))
    return [each for each in found if isinstance(each, str)]


def _thinking(parts: Iterable[Part]) -> list[str]:
    return [part.text for part in parts if part.kind == "thinking"]
