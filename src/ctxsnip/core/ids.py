"""Identity is content: digests, the uuids made from them, and the short ids that a model sees."""

import re
from functools import lru_cache
from hashlib import sha256

from ctxsnip.core.codec import dumps

# Ends the name of a log that several who open alike may share, each on a branch of their own.
UNNAMED = ".unnamed"
# Pydantic AI makes up a UUID of version 7, which all who go on from one prepared history then have.
_GENERATED = re.compile(r"\w{8}-\w{4}-7\w{3}-\w{4}-\w{12}")
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_PIECES = re.compile(r"[0-9A-Za-z]+")
_RUNS = re.compile(r"[0-9]+|[a-z]+|[A-Z]+")
_HEX = re.compile(r"[0-9a-f]*[a-f][0-9a-f]*", re.IGNORECASE)
# A word, or words in camel case, with or without a count.
_WORDS = re.compile(r"[a-z]+|[A-Z]+|[A-Za-z][a-z]{2,}([A-Z][a-z]{2,})*[0-9]{0,3}")
_EARLIEST, _LATEST = 1_700_000_000, 2_200_000_000
_LEAST_LENGTH, _LEAST_VARIETY, _LEAST_RUNS = 12, 5, 6


def is_made_up(name: str, client: str) -> bool:
    """Whether nobody chose a log's name, so that strangers may have come by it."""
    return UNNAMED in name or (client == "pydantic-ai" and bool(_GENERATED.fullmatch(name)))


def short_id(uuid: object) -> str:
    """Write the uuid's first ten hex digits in base 36, and keep the first six characters."""
    number = int(str(uuid).replace("-", "")[:10], 16)
    digits = ""
    while number:
        number, digit = divmod(number, 36)
        digits = _DIGITS[digit] + digits
    return digits[:6] or "0"


def tag(uuid: str) -> str:
    return f"\n[id:{short_id(uuid)}]"


def digest(value: object) -> str:
    """Hash a JSON value, whatever the order of its keys."""
    return sha256(dumps(value, sort_keys=True)).hexdigest()[:32]


def chain(before: str | None, addition: str) -> str:
    return sha256(f"{before or ''}|{addition}".encode(errors="surrogatepass")).hexdigest()[:32]


def derive_uuid(parent: str | None, content: str) -> str:
    code = chain(parent, content)
    return f"{code[:8]}-{code[8:12]}-{code[12:16]}-{code[16:20]}-{code[20:]}"


def _is_time(piece: str) -> bool:
    """Whether it is a time of these years in hex, in milliseconds or finer."""
    number = int(piece, 16) if _HEX.fullmatch(piece) and piece[0] != "0" else 0
    return any(_EARLIEST <= number // unit <= _LATEST for unit in (10**3, 10**6, 10**9))


@lru_cache(maxsize=64)
def is_unguessable(call_id: str, tool: str = "") -> bool:
    """Whether an id holds a random part. However long it is, words, the tool's name, a count or a time are none."""
    pieces = _PIECES.findall(call_id.replace(tool, " ") if len(tool) > 2 else call_id)
    rest = "".join(piece for piece in pieces if not (_WORDS.fullmatch(piece) or _is_time(piece)))
    if len(rest) < _LEAST_LENGTH or len(set(rest)) < _LEAST_VARIETY or "000000000" in rest or rest.startswith("0000"):
        return False
    return bool(_HEX.fullmatch(rest)) or len(_RUNS.findall(rest)) >= _LEAST_RUNS
