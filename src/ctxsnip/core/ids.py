"""Identity is content: digests, the uuids made from them, and the short ids that a model sees."""

from hashlib import sha256

from ctxsnip.core.codec import dumps

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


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
