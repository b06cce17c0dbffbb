"""What every adapter has: its settings, the conversations that it holds, and the running of the two tools."""

import logging
import os
from collections.abc import Collection, Mapping
from typing import Any, TypedDict, Unpack

from ctxsnip.core.codec import Json
from ctxsnip.core.options import Options
from ctxsnip.core.tools import TOOLS
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.recall import Answer
from ctxsnip.session import calls
from ctxsnip.session.conversation import GAVE_UP, LOST_TRACK, Setup
from ctxsnip.session.hub import Hub, UnknownCall
from ctxsnip.session.summariser import Summarise
from ctxsnip.store.opening import StoreSpec, open_store

# Prefixed, since an agent may have a `recall` of its own, and a framework would let one replace the other.
PREFIX = "ctxsnip_"
TOOL_NAMES = tuple(PREFIX + tool["name"] for tool in TOOLS)

_MOST_WARNINGS = 1000


class ProxySettings(TypedDict, total=False):
    """As for `Session`."""

    store: StoreSpec
    auto: bool
    shadow: bool
    keep_tools: Collection[str]
    window: int | None
    prices: Mapping[str, float] | None
    project: str


class Settings(ProxySettings, total=False):
    summarise: Summarise | None


def options_of(settings: ProxySettings) -> Options:
    chosen: Json = {name: value for name, value in settings.items() if name not in ("store", "project", "summarise")}
    return Options(**chosen)


class Conversations:
    def __init__(self, client: str, **settings: Unpack[Settings]) -> None:
        self.options = options_of(settings)
        setup = Setup(
            options=self.options,
            client=client,
            project=settings.get("project") or os.getcwd(),
            # A framework may run a tool in another process than the one that saw the call.
            announces=True,
            summarise=settings.get("summarise"),
            warn=self.warn,
        )
        self.hub = Hub(open_store(settings.get("store")), lambda _: setup)
        self._warned: list[str] = []

    @property
    def tools(self) -> list[Json]:
        """The tools to declare: none in shadow mode, which changes no request."""
        return [] if self.options.shadow else [tool | {"name": PREFIX + tool["name"]} for tool in TOOLS]

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned = [*self._warned[-_MOST_WARNINGS:], text]
            logging.getLogger("ctxsnip").warning(text)

    def gave_up(self, error: Exception) -> None:
        """A bug of ours must not stop the agent."""
        self.warn(GAVE_UP.format(type(error).__name__))

    def lost_track(self, error: Exception) -> None:
        """A response is paid for, and must reach the agent."""
        self.warn(LOST_TRACK.format(type(error).__name__))

    def answer(self, name: str | None, dialect: Dialect, tool: str, arguments: Any, call_id: str) -> Answer:
        """Run a call to one of our tools. A conversation with no name is found by the call."""
        if name and call_id in (conversation := self.hub.open(name, dialect)).tree.calls:
            return calls.answer(conversation, call_id)
        try:
            return self.hub.answer(tool.removeprefix(PREFIX), arguments, call_id)
        except UnknownCall as error:
            return Answer(str(error))
