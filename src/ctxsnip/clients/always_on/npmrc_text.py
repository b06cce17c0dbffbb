"""The edits of `json_text`, for the lines of an .npmrc. A key that is there already is left to its owner."""

from typing import Any

from ctxsnip.clients.always_on.json_text import Keys


def load(text: str, *, lenient: bool) -> Any:
    return {_key(line): line.partition("=")[2].strip() for line in text.splitlines()}


def add(text: str, path: Keys, key: str | None, value: Any) -> str:
    return f"{key}={value}\n{text}"


def remove(text: str, path: Keys) -> str:
    return "".join(line for line in text.splitlines(keepends=True) if _key(line) != path[0])


def _key(line: str) -> str:
    return line.partition("=")[0].strip()
