"""Every dialect, by the name that logs use."""

from typing import Literal

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.dialects.anthropic import Anthropic
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.chat import Chat
from ctxsnip.dialects.frameworks import AgentItems, Framework
from ctxsnip.dialects.responses import Responses

# Those that a provider speaks. The others are frameworks' own.
DialectName = Literal["anthropic", "responses", "chat"]

DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect for dialect in (Anthropic(), Responses(), Chat(), Framework(), AgentItems())
}


def dialect_named(name: str) -> Dialect:
    if name not in DIALECTS:
        raise CtxsnipError(f"There is no dialect {name!r}. Choose one of: {', '.join(DIALECTS)}.")
    return DIALECTS[name]
