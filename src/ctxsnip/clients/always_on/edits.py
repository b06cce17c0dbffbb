"""Changes to somebody else's JSON file that can be taken back, whatever else has changed in it since.

No copy of the file is kept, since it may hold keys. Its white space is, which is enough to get the same bytes back.
"""

import hashlib
import json
import re
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ctxsnip.clients.always_on.record import replace_file
from ctxsnip.core.codec import Json
from ctxsnip.core.errors import CtxsnipError

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[{}\[\],:]|[^\s\ufeff{}\[\],:"]+')


@dataclass
class FileChange:
    path: list[str]
    value: Any
    append: bool = False  # to the list at the path
    before: list[Any] = field(default_factory=list)  # the value that it replaced, if any
    existing: int = 0  # how much of the path was there already

    def __str__(self) -> str:
        was = f" (was {json.dumps(self.before[0])})" if self.before else ""
        return f"{'.'.join(self.path)} {'+=' if self.append else '='} {json.dumps(self.value)}{was}"


@dataclass
class SettingEdit:
    file: str
    changes: list[FileChange]
    layout: list[str] | None = None  # None if there was no file
    digest: str = ""

    @classmethod
    def prepare(cls, file: Path, changes: list[FileChange]) -> "SettingEdit":
        """Note what the changes would replace, and drop those that are in place already. Nothing is written."""
        text, content = _read(file)
        needed = [change for change in changes if not holds(content, change, file)]
        for change in needed:
            found = _walk(content, change, file)
            change.existing = len(found) - 1
            change.before = found[len(change.path) :] if not change.append else []
        return cls(str(file), needed, *(() if text is None else (_TOKEN.split(text), _digest(text))))

    @classmethod
    def from_json(cls, saved: Json) -> "SettingEdit":
        return cls(**{**saved, "changes": [FileChange(**change) for change in saved["changes"]]})

    def apply(self) -> None:
        content = _read(Path(self.file))[1]
        for change in self.changes:
            parent = content
            for key in change.path[:-1]:
                parent = parent.setdefault(key, {})
            if change.append:
                parent.setdefault(change.path[-1], []).append(change.value)
            else:
                parent[change.path[-1]] = change.value
        self._write(content)

    def missing(self) -> list[FileChange]:
        """Return the changes that are no longer in place."""
        content = _read(Path(self.file))[1]
        return [change for change in self.changes if not holds(content, change, Path(self.file))]

    def revert(self) -> list[FileChange]:
        """Take back the changes that are still in place, and return them."""
        file = Path(self.file)
        content = _read(file)[1]
        present = [change for change in self.changes if holds(content, change, file)]
        for change in reversed(present):
            found = _walk(content, change, file)
            if change.append:
                found[-1].remove(change.value)
            elif change.before:
                found[-2][change.path[-1]] = change.before[0]
            else:
                del found[-2][change.path[-1]]
                found.pop()
            for depth in range(len(found) - 1, change.existing, -1):
                if not found[depth]:
                    del found[depth - 1][change.path[depth - 1]]
        if present and self.layout is None and not content:
            file.resolve().unlink()
        elif present:
            self._write(content)
        return present

    def _write(self, content: Json) -> None:
        text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
        # The original may have escaped its accents, or been empty.
        for spelling in (text, json.dumps(content) if content else ""):
            pieces = zip_longest(self.layout or (), _TOKEN.findall(spelling), fillvalue="")
            as_it_was = "".join(space + token for space, token in pieces)
            if _digest(as_it_was) == self.digest:
                text = as_it_was
        try:
            replace_file(Path(self.file), text.encode(errors="backslashreplace"))
        except OSError as error:
            raise CtxsnipError(f"Cannot write {self.file}: {error.strerror}.") from error


def holds(content: Json, change: FileChange, file: Path) -> bool:
    found = _walk(content, change, file)
    return len(found) > len(change.path) and (change.value in found[-1] if change.append else found[-1] == change.value)


def _walk(content: Json, change: FileChange, file: Path) -> list[Any]:
    """Return the content and each value along the path, as far as it exists."""
    found: list[Any] = [content]
    for depth, key in enumerate(change.path, start=1):
        if key not in found[-1]:
            break
        found.append(found[-1][key])
        kind = dict if depth < len(change.path) else list if change.append else object
        if not isinstance(found[-1], kind):
            wanted = "an object" if kind is dict else "a list"
            raise CtxsnipError(f"{'.'.join(change.path[:depth])} in {file} should be {wanted}. Correct it first.")
    return found


def _read(file: Path) -> tuple[str | None, Json]:
    try:
        text = file.read_bytes().decode()
        content = json.loads(text.lstrip("\ufeff").strip() or "{}")
    except FileNotFoundError:
        return None, {}
    except (OSError, ValueError, RecursionError) as error:
        raise CtxsnipError(f"{file} cannot be read as UTF-8 JSON ({error}). Correct it first.") from error
    if not isinstance(content, dict):
        raise CtxsnipError(f"{file} should hold a JSON object. Correct it first.")
    return text, content


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
