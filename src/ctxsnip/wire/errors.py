"""Errors that come with a 200: as an event of a stream, or as the whole body."""

import re
from typing import Any, NamedTuple

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.dialects.refusals import hint_in

# The first that matches an error's code or type gives its status. Gateways call an overflow a server error too.
_STATUSES = {
    "context_length|context_size": 400,
    "rate.?limit|usage.?limit|quota|exhausted|slow_down|too.many.requests": 429,
    "overloaded": 529,
    "authentication|api.key": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
    "invalid": 400,
    "server.?error|api_error|internal|unavailable|timeout|timed out": 500,
}


class Failure(NamedTuple):
    # What the status would have been, had the error come before the headers.
    status: int
    text: str

    @property
    def is_refusal(self) -> bool:
        """The provider's own troubles and its rate limits are for the client to wait out."""
        return (self.status < 500 and self.status != 429) or hint_in(*self) is not None


def failure_in(value: Json) -> Failure | None:
    """Return the error that an event or a body reports, unless it also holds output."""
    holder = value.get("response") if value.get("type") == "response.failed" else value
    if not isinstance(holder, dict) or holder.get("output") or holder.get("content") or _has_words(holder):
        return None
    # The `error` event of Responses, and vLLM's errors, have their fields at the top.
    error = holder.get("error") or (holder if "error" in (holder.get("type"), holder.get("object")) else None)
    if not error:
        return None
    error = error if isinstance(error, dict) else {"message": error}
    return Failure(_status_of(error), dumps({"error": error}).decode())


def failure_in_body(data: bytes) -> Failure | None:
    try:
        body = loads(data) if b'"error"' in data else None
    except (ValueError, RecursionError):
        return None
    return failure_in(body) if isinstance(body, dict) else None


def _has_words(holder: Json) -> bool:
    """OpenRouter's errors come with a choice that is empty."""
    choices = holder.get("choices")
    said: list[Any] = [
        each.get("delta") or each.get("message")
        for each in (choices if isinstance(choices, list) else ())
        if isinstance(each, dict)
    ]
    return any(isinstance(each, dict) and (each.get("content") or each.get("tool_calls")) for each in said)


def _status_of(error: Json) -> int:
    for name in ("code", "status", "status_code"):
        if re.fullmatch("[45][0-9][0-9]", number := str(error.get(name))):
            return int(number)
    for said in (f"{error.get('code')} {error.get('type')}", str(error.get("message"))):
        for pattern, status in _STATUSES.items():
            if re.search(pattern, said, re.IGNORECASE):
                return status
    return 400
