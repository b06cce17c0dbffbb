"""Plain values: JSON in and out, copies of a caller's objects, and how much of a history is the same as before.

The fast parser refuses half a surrogate pair, so that one case goes to the standard library.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count
from operator import ne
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


def strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            pending += reversed(value.values() if isinstance(value, dict) else value)


def as_value(payload: Payload) -> Json:
    return loads(payload) if isinstance(payload, bytes) else payload


def as_bytes(payload: Payload) -> bytes:
    return payload if isinstance(payload, bytes) else dumps(payload)


def like(model: Payload, value: Json) -> Payload:
    """Return the value in the same form as the model."""
    return dumps(value) if isinstance(model, bytes) else value


_STRETCH, _UNSETTLED = 256, 6


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """As `common_length`, for long lists: comparing stretches whole is much quicker, if they fit the CPU's cache."""
    start, settled = 0, min(len(one), len(other)) - _UNSETTLED
    while (end := min(start + _STRETCH, settled)) > start and one[start:end] == other[start:end]:
        start = end
    return start + common_length(
        one[start : start + _STRETCH + _UNSETTLED], other[start : start + _STRETCH + _UNSETTLED]
    )


def snapshot(value: Any) -> Any:
    """Copy the containers and share all else. Comparing shared strings is then a matter of pointers."""
    if isinstance(value, dict):
        return {key: snapshot(item) for key, item in value.items()}
    return [snapshot(item) for item in value] if isinstance(value, list) else value


def plain(value: Any) -> Any:
    """Return a copy made of dicts and lists, with an SDK's objects written out as the SDK would send them."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key if isinstance(key, str) else json.dumps(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "model_dump"):
        private = getattr(value, "__api_exclude__", None)
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=private, warnings=False)
    return value


def plain_response(response: Any) -> Json:
    """As `plain`, but block by block, since a block may have fields that the provider would refuse."""
    if not hasattr(response, "model_dump"):
        return dict(plain(response))
    return {name: plain(getattr(response, name)) for name in response.model_fields_set}


class Recogniser:
    """Converts the messages of a history once each. Any number of threads may use one."""

    def __init__(self, convert: Callable[[Any], Json] = plain) -> None:
        self._convert = convert
        self._last: tuple[list[Any], list[Json]] = [], []

    def read(self, messages: Sequence[Any], fingerprints: Sequence[Any]) -> list[Json]:
        """A message whose fingerprint was there last time gets the very same copy."""
        seen, converted = self._last
        known = shared_length(fingerprints, seen)
        converted = converted[:known] + [self._convert(message) for message in messages[known:]]
        self._last = seen[:known] + [snapshot(each) for each in fingerprints[known:]], converted
        return converted

    def watch_only(self, fingerprints: Sequence[Any], positions: Iterable[int]) -> bool:
        """Of the last history, notice changes made in place only at these positions: comparing the rest takes time.

        Return False, and forget that history, if one of them has not been watched and so may have changed.
        """
        seen, converted = self._last
        mixed = list(fingerprints[: len(seen)])
        for at in (at for at in positions if at < len(mixed)):
            if seen[at] is mixed[at] and isinstance(seen[at], dict):
                self._last = [], []
                return False
            mixed[at] = seen[at]
        self._last = mixed, converted
        return True
