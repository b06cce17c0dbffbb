"""A request's head: read from its fields, and given our tools where they are missing."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ctxsnip.conversation.history import History
from ctxsnip.core.codec import Json, Payload, loads, plain
from ctxsnip.core.errors import NotUnderstood
from ctxsnip.core.facts import MALFORMED, Head
from ctxsnip.core.tools import EARLIER, definitions, own_tools


class Declared(NamedTuple):
    """A request's head as it is sent: described, its fields, and those that we changed to declare our tools."""

    head: Head
    fields: Json
    added: Json
    # Where we added them: the same as the client wrote it.
    before: "tuple[Head, Json] | None" = None

    @property
    def bare(self) -> "Declared":
        return Declared(*self.before, {}) if self.before else self


def read(
    history: History,
    given: Mapping[str, Any],
    messages: Sequence[Payload],
    *,
    add: bool,
    shadow: bool,
    long_window: bool,
    windows: Mapping[str, int],
) -> Declared:
    try:
        fields = {name: loads(each) if isinstance(each, bytes) else plain(each) for name, each in given.items()}
        own = head = history.dialect.read_head(fields)
        added: Json = {}
        if add and _may_add_tools(history, head, messages, shadow=shadow):
            added, head = _with_our_tools(history, fields, prefixed=bool(head.tools))
    except MALFORMED as error:
        raise NotUnderstood(f"it is not in the {history.dialect.name} format") from error
    window = windows.get(head.model) or windows.get("", 0)
    own, head = (replace(each, long_window=each.long_window or long_window, window=window) for each in (own, head))
    return Declared(head, fields | added, added, (own, fields) if added else None)


def _with_our_tools(history: History, fields: Json, *, prefixed: bool) -> tuple[Json, Head]:
    """Keep to an earlier wording for as long as the head is the logged one: a change would void all thinking."""
    logged, tried = history.tree.head, []
    for tools in ((), *(EARLIER if logged.added_tools else ())):
        added = history.dialect.declare(fields, definitions(prefixed=prefixed, tools=tools))
        tried.append((added, head := replace(history.dialect.read_head(fields | added), added_tools=True)))
        if head.digest == logged.digest:
            return added, head
    return tried[0]


def _may_add_tools(history: History, head: Head, messages: Sequence[Payload], *, shadow: bool) -> bool:
    if own_tools(head.tools) or head.server_state:
        return False
    # Withdrawing them would be a change too.
    if history.tree.head.added_tools:
        return True
    # New tools would void the thinking that an open tool loop cannot do without in manual mode.
    in_loop = head.manual_thinking and any(facts.results for _, facts in history.describe(messages[-2:]))
    return not (shadow or in_loop)
