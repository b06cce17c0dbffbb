"""Changes to somebody else's settings file that can be taken back, whatever else has changed in it since.

No copy of the file is kept, since it may hold keys. Its white space is, which is enough to get the same bytes back.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ctxsnip.clients.always_on import json_text, npmrc_text, toml_text
from ctxsnip.clients.always_on.record import replace_file
from ctxsnip.core.errors import CtxsnipError

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[{}\[\],:]|[^\s\ufeff{}\[\],:"]+')
_BOM = "\ufeff"
# A larger file is a program's own state, and its layout would slow the hook that loads the record at each prompt.
_MOST_LAYOUT = 100_000
_TRIES = 5


@dataclass
class FileChange:
    path: list[str]
    value: Any
    append: bool = False  # to the list at the path
    before: list[Any] = field(default_factory=list)  # the value that it replaced, if any
    existing: int = 0  # how much of the path was there already
    spelled: str = ""  # how the file wrote `before`, if that was a string

    def __str__(self) -> str:
        was = f" (was {json.dumps(self.before[0])})" if self.before else ""
        return f"{self.name} {'+=' if self.append else '='} {json.dumps(self.value)}{was}"

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def is_like(self, other: "FileChange") -> bool:
        return (self.path, self.value) == (other.path, other.value)


class _Document:
    """A file's text, edited in memory. Each edit is read back, so that a file is never left saying something else."""

    def __init__(self, file: Path, syntax: str) -> None:
        self.file, self._syntax = file, syntax
        self._editor = {"TOML": toml_text, "npmrc": npmrc_text}.get(syntax, json_text)
        try:
            self._read = self._on_disk()
            self.exists, whole = self._read is not None, (self._read or b"").decode()
            self._bom = _BOM if whole.startswith(_BOM) else ""
            self._line_end = "\r\n" if 0 < whole.count("\r\n") == whole.count("\n") else "\n"
            self._take(whole.removeprefix(_BOM).replace(self._line_end, "\n"))
        except (OSError, ValueError, RecursionError) as error:
            raise CtxsnipError(f"{file} cannot be read as UTF-8 {syntax} ({error}). Correct it first.") from error
        if not isinstance(self.content, dict):
            raise CtxsnipError(f"{file} should hold a JSON object. Correct it first.")

    @property
    def text(self) -> str:
        return self._bom + self._text.replace("\n", self._line_end)

    def _on_disk(self) -> bytes | None:
        return self.file.read_bytes() if self.file.exists() else None

    def save(self, text: str | None) -> bool:
        """Write the file, or with None delete it. Return False instead if somebody has changed it since it was read."""
        try:
            if self._on_disk() != self._read:
                return False
            if text is None:
                self.file.resolve().unlink()
            else:
                replace_file(self.file, text.encode(errors="backslashreplace"))
        except OSError as error:
            raise CtxsnipError(f"Cannot write {self.file}: {error.strerror}.") from error
        return True

    def _take(self, text: str) -> None:
        self._text, self.content = text, self._editor.load(text, lenient=self._syntax == "JSONC")

    def holds(self, change: FileChange) -> bool:
        found = self.walk(change)
        if len(found) <= len(change.path):
            return False
        return bool(change.value in found[-1] if change.append else found[-1] == change.value)

    def walk(self, change: FileChange) -> list[Any]:
        """Return the content and each value along the path, as far as it exists."""
        found: list[Any] = [self.content]
        for depth, key in enumerate(change.path, start=1):
            if key not in found[-1]:
                break
            found.append(found[-1][key])
            kind = dict if depth < len(change.path) else list if change.append else object
            if not isinstance(found[-1], kind):
                name, wanted = ".".join(change.path[:depth]), "an object" if kind is dict else "a list"
                raise CtxsnipError(f"{name} in {self.file} should be {wanted}. Correct it first.")
        return found

    def make(self, change: FileChange) -> None:
        """Make a change, and note in it what it replaces."""
        found, path, editor = self.walk(change), change.path, self._editor
        depth = change.existing = len(found) - 1
        if depth < len(path):
            value = [change.value] if change.append else change.value
            for key in reversed(path[depth + 1 :]):
                value = {key: value}
            found[-1][path[depth]] = value
            self._edit(change, editor.add, path[:depth], path[depth], value)
        elif change.append:
            found[-1].append(change.value)
            self._edit(change, editor.add, path, None, change.value)
        else:
            change.before = found[-1:]
            change.spelled = editor.spelling(self._text, path) if isinstance(found[-1], str) else ""
            found[-2][path[-1]] = change.value
            self._edit(change, editor.replace, path, change.value)

    def unmake(self, change: FileChange) -> None:
        found, editor = self.walk(change), self._editor
        path: list[Any] = [*change.path, found[-1].index(change.value)] if change.append else [*change.path]
        if change.before:
            found[-2][path[-1]] = change.before[0]
            how = (editor.respell, path, change.spelled) if change.spelled else (editor.replace, path, change.before[0])
            return self._edit(change, *how)
        # What was made only to hold it goes with it.
        while len(path) - 1 > change.existing and len(found[len(path) - 1]) == 1:
            path.pop()
        del found[len(path) - 1][path[-1]]
        return self._edit(change, editor.remove, path)

    def _edit(self, change: FileChange, edit: Any, *how: Any) -> None:
        expected, cause = toml_text.without_empty(self.content), None
        try:
            self._take(edit(self._text, *how))
        except (ValueError, LookupError, TypeError) as error:
            cause = error
        if cause or toml_text.without_empty(self.content) != expected:
            raise CtxsnipError(f"{change.name} cannot be changed in {self.file} as it is laid out.") from cause


@dataclass
class SettingEdit:
    file: str
    changes: list[FileChange]
    layout: list[str] | None = None  # None if there was no file
    digest: str = ""
    syntax: str = "JSON"  # or JSONC, TOML or npmrc

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "SettingEdit":
        return cls(**{**saved, "changes": [FileChange(**change) for change in saved["changes"]]})

    def prepare(self, earlier: "SettingEdit | None") -> None:
        """Note what the changes would replace, and drop those that the user has made already. Nothing is written."""
        self._made(earlier)

    def apply(self, earlier: "SettingEdit | None") -> None:
        """Take the place of an earlier edit in one write, since an open session may read the file at any moment."""
        if self.missing() or (earlier and not all(any(map(each.is_like, self.changes)) for each in earlier.changes)):
            for _ in self._tries():
                if (document := self._made(earlier)).save(document.text):
                    return

    def content(self) -> dict[str, Any]:
        return dict(_Document(Path(self.file), self.syntax).content)

    def missing(self) -> list[FileChange]:
        """Return the changes that are not in place."""
        document = _Document(Path(self.file), self.syntax)
        return [change for change in self.changes if not document.holds(change)]

    def revert(self) -> None:
        """Take back the changes that are still in place."""
        for _ in self._tries():
            document, present = self._unmade()
            if not present or document.save(self._as_it_was(document) if document.exists else None):
                return

    def _tries(self) -> Iterator[int]:
        """An open client writes its files too, and what it has written must not be lost."""
        yield from range(_TRIES)
        raise CtxsnipError(f"Another program keeps changing {self.file}. Try again.")

    def _made(self, earlier: "SettingEdit | None") -> _Document:
        document = earlier._unmade()[0] if earlier else _Document(Path(self.file), self.syntax)
        text = earlier._as_it_was(document) if earlier else document.text
        layout = _TOKEN.split(text) if len(text) <= _MOST_LAYOUT else []
        self.layout, self.digest = (layout, _digest(text)) if document.exists else (None, "")
        self.changes = [
            FileChange(each.path, each.value, each.append) for each in self.changes if not document.holds(each)
        ]
        for change in self.changes:
            document.make(change)
        return document

    def _unmade(self) -> tuple[_Document, list[FileChange]]:
        document = _Document(Path(self.file), self.syntax)
        present = [change for change in self.changes if document.holds(change)]
        for change in reversed(present):
            document.unmake(change)
        if self.layout is None and document.text.strip() in ("", "{}"):
            document.exists = False
        return document, present

    def _as_it_was(self, document: _Document) -> str:
        """A program may have written the file again in its own style, with accents escaped or not."""
        if not self.layout or _digest(document.text) == self.digest:
            return document.text
        content = document.content
        spellings = (json.dumps(content, ensure_ascii=escaped, default=str) for escaped in (False, True))
        for spelling in (document.text, *spellings, *([] if content else [""])):
            pieces = zip_longest(self.layout, _TOKEN.findall(spelling), fillvalue="")
            if _digest(text := "".join(space + token for space, token in pieces)) == self.digest:
                return text
        return document.text


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
