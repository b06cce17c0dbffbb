"""JSON in and out. The fast parser refuses half a surrogate pair, so that one case goes to the standard library."""

import json
import re
from typing import Any

import msgspec

Json = dict[str, Any]

# A message as the proxy holds it (bytes) or as the library does (a value). Nothing converts one until it must.
Payload = bytes | Json

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


def loads(data: bytes | str) -> Any:
    """Parse JSON, or raise ValueError."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeEncodeError):
        if isinstance(data, bytes) and not _SURROGATE.search(data):
            raise
        return json.loads(data)


def dumps(value: object, *, sort_keys: bool = False) -> bytes:
    try:
        return _encode_sorted(value) if sort_keys else _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys, default=_builtin).encode()


def _builtin(value: object) -> Any:
    if isinstance(value, msgspec.Raw):
        return loads(bytes(value))
    return msgspec.to_builtins(value)


def without_surrogates(data: bytes) -> bytes:
    """Return JSON of the same length and shape that the fast parser accepts, for finding where values lie."""
    return _SURROGATE.sub(rb"\\u00", data)


def as_value(payload: Payload) -> Json:
    return loads(payload) if isinstance(payload, bytes) else payload


def as_bytes(payload: Payload) -> bytes:
    return payload if isinstance(payload, bytes) else dumps(payload)


def like(model: Payload, value: Json) -> Payload:
    """Return the value in the same form as the model."""
    return dumps(value) if isinstance(model, bytes) else value
