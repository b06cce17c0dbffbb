"""Access tokens, and whose each one is. No message here quotes any part of the list."""

import hashlib
import re

from ctxsnip.core.errors import CtxsnipError

# A name becomes a folder, so two may not differ in case alone.
_ENTRY = re.compile(r"([a-z0-9][a-z0-9_.-]{0,62})\s*=\s*([!-~]*)")
_SHORTEST = 16
_HOW = "Write NAME=TOKEN, with a name of lower-case letters, digits, - and _, and a token from `openssl rand -hex 24`."


def _digest(token: str) -> bytes:
    """Tokens are looked up by their hash, so that the time a look-up takes gives nothing away."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Tokens:
    def __init__(self, text: str, source: str = "the tokens") -> None:
        """Read NAME=TOKEN entries, apart by commas or line ends. A name may have several tokens."""
        self._names: dict[bytes, str] = {}
        for number, line in enumerate(text.splitlines(), 1):
            for entry in filter(None, map(str.strip, re.split(r"(?:^|\s)#", line)[0].split(","))):
                if problem := self._add(entry):
                    raise CtxsnipError(f"Line {number} of {source} has {problem}. {_HOW}")
        if not self._names:
            raise CtxsnipError(f"There is no token in {source}. {_HOW}")

    def _add(self, entry: str) -> str | None:
        if (match := _ENTRY.fullmatch(entry)) is None or match[1].endswith("."):
            return "an entry that cannot be read"
        name, token = match.groups()
        if token[:1] in ("'", '"'):
            return "a token in quotes"
        if len(token) < _SHORTEST:
            return f"a token of fewer than {_SHORTEST} characters"
        return "another tenant's token" if self._names.setdefault(_digest(token), name) != name else None

    @property
    def names(self) -> set[str]:
        return set(self._names.values())

    def owner(self, token: str) -> str | None:
        return self._names.get(_digest(token))
