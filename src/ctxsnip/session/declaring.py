"""Add our two tools to a request whose client has not declared them."""

from msgspec.structs import replace

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Head
from ctxsnip.core.tools import TOOLS, own_tools
from ctxsnip.session.conversation import Conversation


def with_tools(conversation: Conversation, fields: Json) -> tuple[Head, Json]:
    """Return the head as it is sent, and the fields that change for that."""
    dialect = conversation.dialect
    head = dialect.read_head(fields)
    # Shadow mode changes nothing new, and withdrawing tools would be a change too.
    quiet = conversation.setup.options.shadow and not conversation.tree.head.added_tools
    if own_tools(head.tools) or quiet or head.server_state:
        return head, {}
    # The agent may have a `recall` of its own.
    prefix = "ctxsnip_" * bool(head.tools)
    added = dialect.declare(fields, [tool | {"name": prefix + tool["name"]} for tool in TOOLS])
    return replace(dialect.read_head(fields | added), added_tools=True), added
