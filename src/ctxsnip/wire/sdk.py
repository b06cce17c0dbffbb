"""The same trip through an SDK's own call, where a refusal is an exception."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from ctxsnip.conversation.request import Refusal, Request
from ctxsnip.dialects.refusals import hint_in

T = TypeVar("T")


def status_of(error: object) -> int | None:
    """Providers' SDKs have `status_code`, but for boto3. HTTP clients have it on the response."""
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    status = getattr(error, "status_code", status)
    # An overflow inside a stream comes before any content, and is raised with the stream's 200 or with no status.
    if status in (None, 200) and not isinstance(error, OSError):
        return 400 if hint_in(400, f"{error} {getattr(error, 'body', '')}") == "tokens" else None
    return status if isinstance(status, int) else None


def reads_as_refusal(error: BaseException | str) -> bool:
    """For an error with no status. A timeout or a lost connection is none, whatever its words."""
    return isinstance(error, str) or not (isinstance(error, OSError) or hint_in(400, str(error)) in (None, "unknown"))


def words_of(error: Any) -> str:
    """An HTTP client's error does not quote the body, as an SDK's does."""
    if not hasattr(error, "status_code"):
        with suppress(AttributeError, RuntimeError):  # it has no response, or one that was never read
            return str(error.response.text or error)
    return str(error)


async def until_accepted(
    request: Request | None,
    call: Callable[[Request | None], Awaitable[T]],
    work: Callable[[Callable[[], Request | Refusal]], Awaitable[Request | Refusal]],
) -> T:
    """Make the call for each request that the conversation proposes. `work` does what may wait for a store."""
    while True:
        try:
            return await call(request)
        except Exception as error:
            if request is None or (status := status_of(error)) is None:
                raise
            outcome = await work(partial(request.refused, status, words_of(error), error))
        if isinstance(outcome, Refusal):
            raise outcome.error
        request = outcome


def until_accepted_blocking(request: Request | None, call: Callable[[Request | None], T]) -> T:
    return now(until_accepted(request, lambda each: in_place(lambda: call(each)), in_place))


async def in_place(function: Callable[[], T]) -> T:
    return function()


def now(work: Awaitable[T]) -> T:
    """Run a coroutine that never suspends, with no event loop. So a loop is written once, blocking or not."""
    try:
        next(work.__await__())
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError("Blocking work waited for an event loop.")
