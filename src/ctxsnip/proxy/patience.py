"""A replica waits a few seconds for its database before it asks the client to try again."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ctxsnip.core.errors import StoreUnavailable

T = TypeVar("T")

_SECONDS, _PAUSE = 3.0, 0.25


async def patiently(work: Callable[[], Awaitable[T]]) -> T:
    deadline = time.monotonic() + _SECONDS
    while True:
        try:
            return await work()
        except StoreUnavailable:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(_PAUSE)
