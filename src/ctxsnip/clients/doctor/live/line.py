"""The way to the provider. It goes through no proxy of ours, so nothing is logged, changed or retried unseen."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import aiohttp

from ctxsnip.clients.doctor.findings import quoted
from ctxsnip.clients.doctor.live.bodies import MOST_OUTPUT
from ctxsnip.clients.doctor.live.purse import Purse
from ctxsnip.clients.doctor.provider import Answer
from ctxsnip.core.codec import loads
from ctxsnip.core.errors import Unreachable
from ctxsnip.core.facts import MALFORMED, Reply
from ctxsnip.dialects.base import Dialect
from ctxsnip.proxy.upstream import Upstream, cause, end_to_end
from ctxsnip.wire.errors import Failure, failure_in, failure_in_body
from ctxsnip.wire.events import EventReader

# A model on the user's own machine may take minutes over the first prompt.
_PATIENCE = 600
# They describe the client's own request, and these requests are not the client's.
_CLIENTS_OWN = ("x-codex-", "x-openai-internal-", "x-stainless-", "x-app", "originator")
_UNCONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Stopped(Exception):
    """The play cannot go on, through no fault of a belief. Only `detail` may hold words that are not ours."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason, self.detail = reason, detail


class _NotSent(Stopped):
    """No connection was made."""


class Line:
    def __init__(
        self, runner: asyncio.Runner, url: str, headers: dict[str, str], dialect: Dialect, purse: Purse
    ) -> None:
        self._runner, self._url, self._dialect, self._purse = runner, url, dialect, purse
        kept = {name: value for name, value in end_to_end(headers).items() if not name.startswith(_CLIENTS_OWN)}
        self._headers = kept | {"user-agent": "ctxsnip-doctor"}
        self.upstream = runner.run(_upstream())
        self.requests = 0

    def is_ctxsnip(self) -> bool:
        """Whether the upstream is a proxy of ours, which would log the conversation and mend what is refused."""
        parts = urlsplit(self._url)
        with suppress(Stopped):
            found = self._ask(f"{parts.scheme}://{parts.netloc}/ctxsnip/health", {}, None).value
            return isinstance(found, dict) and found.get("name") == "ctxsnip"
        return False

    def send(self, data: bytes) -> Reply | Failure:
        """Raises Stopped."""
        purse, hour = self._purse, b'"ttl":"1h"' in data
        if not purse.allows(len(data), hour=hour):
            raise Stopped(f"One more request could have gone over the limit of {purse.words(purse.limit)}.")
        outcome, sent = None, True
        try:
            outcome = self._read(self._ask(self._url, self._headers, data))
        except _NotSent:
            sent = False
            raise
        finally:
            self.requests += sent
            # What a provider turns away is free. What broke off may not be.
            if sent and not (isinstance(outcome, Failure) and (outcome.status < 500 or outcome.is_refusal)):
                purse.pay(len(data), outcome.usage if isinstance(outcome, Reply) else None, hour=hour)
        if isinstance(outcome, Reply) and outcome.usage and outcome.usage.output > MOST_OUTPUT * 1.1:
            raise Stopped("The provider ignores the limit on a reply's length, so the cost could not be kept down.")
        # A model that says nothing still has its prompt counted. This may be a gateway that hides a refusal.
        if isinstance(outcome, Reply) and not (outcome.messages or (outcome.usage and outcome.usage.prompt)):
            raise Stopped("The provider's answer is empty, which does not show that the request was accepted.")
        return outcome

    def quote(self, failure: Failure) -> str:
        return quoted(Answer(failure.status, "", failure.text.encode()).message, self._headers)

    def _ask(self, url: str, headers: dict[str, str], data: bytes | None) -> Answer:
        async def ask() -> Answer:
            async with asyncio.timeout(_PATIENCE if data else 10):
                async with await self.upstream.ask("POST" if data else "GET", url, headers, data) as response:
                    return Answer(response.status, response.headers.get("content-type", ""), await response.read())

        try:
            return self._runner.run(ask())
        except Unreachable as error:
            kind = _NotSent if isinstance(error.__cause__, _UNCONNECTED) else Stopped
            raise kind("The provider cannot be reached.", str(error)) from None
        except TimeoutError:
            raise Stopped(f"The provider took over {_PATIENCE // 60} minutes to answer.") from None
        except aiohttp.ClientError as error:
            raise Stopped("The provider's answer broke off.", cause(error)) from None

    def _read(self, answer: Answer) -> Reply | Failure:
        if answer.status >= 300:
            return Failure(answer.status, answer.data.decode(errors="replace"))
        with suppress(*MALFORMED):
            if answer.data.lstrip().startswith(b"{"):
                return failure_in_body(answer.data) or self._dialect.read_reply(loads(answer.data))
            reader, begun = self._dialect.stream(), False
            for event in EventReader().feed(answer.data + b"\n\n"):
                if failure := failure_in(event):
                    if begun:  # it is no refusal, and may have been billed
                        raise Stopped(f"The provider's answer broke off ({failure.status}).", self.quote(failure))
                    return failure
                begun = begun or not (reader.is_opening(event) or event.get("type") in ("ping", "keepalive"))
                reader.feed(event)
            if not reader.done:
                reader.end()
            if reader.done:
                return reader.reply()
        raise Stopped("The provider's answer is not a whole reply in the format that was asked for.")


async def _upstream() -> Upstream:
    return Upstream()


@contextmanager
def connected(url: str, headers: dict[str, str], dialect: Dialect, purse: Purse) -> Iterator[Line]:
    with asyncio.Runner() as runner:
        line = Line(runner, url, headers, dialect, purse)
        try:
            yield line
        finally:
            runner.run(line.upstream.close())
