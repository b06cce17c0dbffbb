"""What a check reports."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

_SECRET_NAME = re.compile(r"key|token|secret|password|authorization|cookie", re.IGNORECASE)
_SECRET_SHAPE = re.compile(r"\b(sk-|eyJ)[\w.*-]+|(?<=://)[^/\s]+@|\?\S+=\S+")


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "problem"]
    text: str
    fix: str = ""


def ok(text: str) -> Finding:
    return Finding("ok", text)


def note(text: str, fix: str = "") -> Finding:
    return Finding("note", text, fix)


def problem(text: str, fix: str) -> Finding:
    return Finding("problem", text, fix)


def quoted(text: str, named: Mapping[str, str]) -> str:
    """Make another program's words fit to print. `named` are the headers or variables whose secrets it may echo."""
    for name, value in named.items():
        if _SECRET_NAME.search(name) and len(secret := value.removeprefix("Bearer ")) > 3:
            text = text.replace(secret, "…")
    text = _SECRET_SHAPE.sub("…", re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", text))
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())[:300]
