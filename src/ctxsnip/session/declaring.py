"""Add our two tools to a request whose client has not declared them."""

from collections.abc import Sequence

from msgspec.structs import replace

from ctxsnip.core.codec import Json, Payload
from ctxsnip.core.facts import Head
from ctxsnip.core.tools import definitions, own_tools
from ctxsnip.session.conversation import Conversation


def with_tools(conversation: Conversation, fields: Json, messages: Sequence[Payload] = ()) -> tuple[Head, Json]:
    """Return the head as it is sent, and the fields that change for that."""
    dialect = conversation.dialect
    head = dialect.read_head(fields)
    # Shadow mode changes nothing new, and withdrawing tools would be a change too.
    quiet = conversation.setup.options.shadow and not conversation.tree.head.added_tools
    if own_tools(head.tools) or quiet or head.server_state or _is_mid_thought(conversation, head, messages):
        return head, {}
    added = dialect.declare(fields, definitions(prefixed=bool(head.tools)))
    return replace(dialect.read_head(fields | added), added_tools=True), added


def _is_mid_thought(conversation: Conversation, head: Head, messages: Sequence[Payload]) -> bool:
    """New tools would void the thinking that an open tool loop cannot do without in manual mode."""
    if not head.manual_thinking or conversation.tree.head.added_tools:
        return False
    return any(facts.results for _, facts in conversation.history.describe(messages[-2:]))


def is_settled(head: Head) -> bool:
    """Whether `with_tools` would say the same of the next request with these fields."""
    return bool(head.tools) or not head.manual_thinking
