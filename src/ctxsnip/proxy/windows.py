"""Asking a local server for its window. That is set when a model is loaded, so no price list can know it."""

import asyncio
import ipaddress
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from cachetools import LRUCache

from ctxsnip.core.codec import Json, loads
from ctxsnip.core.errors import Unreachable
from ctxsnip.core.facts import MALFORMED
from ctxsnip.dialects.base import Dialect
from ctxsnip.proxy.upstream import Upstream

_TIMEOUT_SECONDS = 1.0
# Until the next question: for a server that is not ready, one that answered or failed to, and one that states nothing.
_SOON_SECONDS, _USUAL_SECONDS, _SELDOM_SECONDS = 2.0, 30.0, 600.0
# So many requests wait for the answer of a server that is not ready. After them it is asked in the background.
_MOST_WAITS = 5
_CREDENTIALS = ("authorization", "x-api-key", "api-key")
_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc")

_Stated = Iterator[tuple[str, Any]]


def _listed(body: Json) -> _Stated:
    """llama.cpp and vLLM add the window to OpenAI's list of models."""
    models = body.get("data") or ()
    for model in models:
        loaded = (model.get("meta") or {}).get("n_ctx")
        yield model.get("id", ""), loaded or model.get("max_model_len")
        if len(models) == 1:  # llama.cpp lists a file, and answers to any name
            yield "", loaded


def _ollama(body: Json) -> _Stated:
    for model in body["models"]:
        for name in (model["name"], model["name"].removesuffix(":latest")):
            yield name, model.get("context_length")


def _lm_studio(body: Json) -> _Stated:
    for model in body["models"]:
        for instance in model["loaded_instances"]:
            for name in (model["key"], instance["id"]):
                yield name, instance["config"].get("context_length")


# These lie beside /v1, and list the models that are loaded now.
_NATIVE: dict[str, Callable[[Json], _Stated]] = {"/api/ps": _ollama, "/api/v1/models": _lm_studio}


class _NotReady(Exception):
    """The server is not up yet, or has no model loaded."""


@dataclass(slots=True)
class _Server:
    windows: Mapping[str, int] = field(default_factory=dict)
    due: float = 0.0
    waits: int = _MOST_WAITS
    asking: asyncio.Task[None] | None = None


class Windows:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._servers: LRUCache[str, _Server] = LRUCache(64)

    async def of(self, target: str, dialect: Dialect, headers: Mapping[str, str]) -> Mapping[str, int] | None:
        """Return the windows, by model, of the server that a request goes to. It is asked with that request's key."""
        if (base := _local_base(target.partition("?")[0], dialect.path)) is None:
            return None
        if (server := self._servers.get(base)) is None:
            server = self._servers[base] = _Server()
        if server.asking is None and (server.waits or time.monotonic() >= server.due):
            given = {name: headers[name] for name in _CREDENTIALS if name in headers}
            server.asking = asyncio.create_task(self._update(server, base, given | {"user-agent": "ctxsnip"}))
        if server.asking and server.waits:
            await asyncio.shield(server.asking)
        return server.windows

    async def close(self) -> None:
        for server in self._servers.values():
            if server.asking:
                server.asking.cancel()

    async def _update(self, server: _Server, base: str, headers: Mapping[str, str]) -> None:
        waits, pause = 0, _USUAL_SECONDS
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                stated = await self._ask(base, headers)
            # A model that is unloaded while idle comes back as it was.
            server.windows = {**server.windows, **stated}
            pause = _USUAL_SECONDS if server.windows else _SELDOM_SECONDS
        except _NotReady:
            waits, pause = max(0, server.waits - 1), _SOON_SECONDS
        except (Unreachable, aiohttp.ClientError, TimeoutError):
            pass
        finally:
            server.asking, server.waits, server.due = None, waits, time.monotonic() + pause

    async def _ask(self, base: str, headers: Mapping[str, str]) -> dict[str, int]:
        if (stated := await self._get(f"{base}/models", headers, _listed)) != {}:
            return stated or {}
        for path, read in _NATIVE.items():
            if (stated := await self._get(base.removesuffix("/v1") + path, headers, read)) == {}:
                raise _NotReady
            if stated:
                return stated
        return {}

    async def _get(
        self, url: str, headers: Mapping[str, str], read: Callable[[Json], _Stated]
    ) -> dict[str, int] | None:
        """Return None where the server has no such page."""
        try:
            async with await self._upstream.ask("GET", url, headers) as response:
                data = await response.read()
        except Unreachable as error:
            if isinstance(error.__cause__, aiohttp.ClientConnectorError):
                raise _NotReady from error
            raise
        if response.status == 503:
            raise _NotReady
        if response.status in (401, 403, 429, 500, 502, 504):
            raise Unreachable(f"It answered {response.status}.")
        if response.status != 200:
            return None
        try:
            return {name: size for name, size in read(loads(data)) if type(size) is int and size > 0}
        except (*MALFORMED, RecursionError):
            return None


@lru_cache(maxsize=64)
def _local_base(url: str, path: str) -> str | None:
    """Return the URL up to a dialect's own part of the path, if it is on this machine or a private network."""
    base, found, _ = url.rpartition(path.removeprefix("/v1"))
    parts = urlsplit(url)
    return base if found and urlsplit(base).netloc == parts.netloc and _is_private(parts.hostname or "") else None


def _is_private(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_NAMES)
    return not (address.is_global or address.is_link_local)
