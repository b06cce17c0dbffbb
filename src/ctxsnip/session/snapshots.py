"""Recognise a caller's messages by equality with our own copy, so that a known one costs no encoding or hashing."""

from collections.abc import Sequence
from typing import Any

from ctxsnip.core.codec import Json
from ctxsnip.session.history import shared_length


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
    def __init__(self) -> None:
        self._given: list[Any] = []
        self._plain: list[Any] = []

    def read(self, messages: Sequence[Any]) -> list[Any]:
        """Return plain copies. A message that was there last time gets the very same copy."""
        known = shared_length(messages, self._given)
        # Converted before either list changes, so that a failure leaves them in step.
        fresh = [plain(message) for message in messages[known:]]
        self._given[known:] = map(snapshot, messages[known:])
        self._plain[known:] = fresh
        return list(self._plain)
