"""What every adapter has: its settings, the conversations that it holds, and the running of the two tools."""

import logging
import os
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypedDict, Unpack

from ctxsnip.core.codec import Json
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import Options
from ctxsnip.core.tools import PREFIX, TOOLS, definitions
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.matching import UNIQUE_ID
from ctxsnip.engine.recall import Answer
from ctxsnip.session import calls
from ctxsnip.session.conversation import GAVE_UP, LOST_TRACK, Setup
from ctxsnip.session.hub import Hub, UnknownCall
from ctxsnip.session.summariser import Summarise
from ctxsnip.session.warnings import Warnings
from ctxsnip.store.opening import StoreSpec, open_store

# Always prefixed, since a framework would let an agent's own `recall` and ours replace each other.
TOOL_NAMES = tuple(PREFIX + tool["name"] for tool in TOOLS)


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


class Origin(NamedTuple):
    """Where a call was made. Several people may share a log, each on a branch of their own."""

    name: str
    # The last message of the request. Without it, a call's id stands for the latest call that had it.
    tip: str | None = None


def options_of(settings: ProxySettings) -> Options:
    chosen: Json = {name: value for name, value in settings.items() if name not in ("store", "project", "summarise")}
    return Options(**chosen)


class Conversations:
    def __init__(self, client: str, **settings: Unpack[Settings]) -> None:
        self.options = options_of(settings)
        self.warn = Warnings(logging.getLogger("ctxsnip").warning).warn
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

    @property
    def tools(self) -> list[Json]:
        """The tools to declare: none in shadow mode, which changes no request."""
        return [] if self.options.shadow else definitions(prefixed=True)

    def gave_up(self, error: Exception) -> None:
        """A bug of ours must not stop the agent."""
        self.warn(GAVE_UP.format(type(error).__name__))

    def lost_track(self, error: Exception) -> None:
        """A response is paid for, and must reach the agent."""
        self.warn(LOST_TRACK.format(type(error).__name__))

    def answer(self, origin: Origin | None, dialect: Dialect, tool: str, arguments: Any, call_id: str) -> Answer:
        """Run a call to one of our tools. An error would end the agent's run, and leave the call without a result."""
        try:
            return (origin and self._answer_from(origin, dialect, call_id)) or self._search(tool, arguments, call_id)
        except UnknownCall as error:
            return Answer(str(error))
        except Exception as error:
            cause = str(error) if isinstance(error, CtxsnipError) else type(error).__name__
            self.warn(f"A call to {tool} failed: {cause}.")
            return Answer("Nothing was done: ctxsnip failed. Go on, and call again later if you still need it.")

    def _answer_from(self, origin: Origin, dialect: Dialect, call_id: str) -> Answer | None:
        conversation = self.hub.open(origin.name, dialect)
        with conversation.working() as history:
            made = reversed(history.tree.calls.get(call_id, {}).values())
            call = next((each for each in made if origin.tip in (None, each.parent_uuid)), None)
            return calls.answer(conversation, call) if call else None

    def _search(self, tool: str, arguments: Any, call_id: str) -> Answer:
        # Servers that number their calls give strangers the same short ids.
        if len(call_id) < UNIQUE_ID:
            raise UnknownCall("ctxsnip cannot tell which conversation this call belongs to, so nothing was done.")
        return self.hub.answer(tool.removeprefix(PREFIX), arguments, call_id)
