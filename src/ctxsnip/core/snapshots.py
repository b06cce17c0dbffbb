"""Recognise a caller's messages by equality with our own copy, so that a known one costs no encoding or hashing."""

from collections.abc import Callable, Sequence
from itertools import compress, count
from operator import ne
from typing import Any

from ctxsnip.core.codec import Json


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """As `common_length`, for long lists that differ near their end: comparing lists whole is much quicker."""
    settled = max(0, min(len(one), len(other)) - 6)
    if one[:settled] != other[:settled]:
        settled = 0
    return settled + common_length(one[settled:], other[settled:])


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
        return {key: plain(item) for key, item in value.items()}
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
