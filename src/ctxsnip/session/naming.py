"""A name for a conversation whose client gives it none."""

from collections.abc import Iterable

from ctxsnip.core.codec import Payload, as_value
from ctxsnip.core.ids import chain
from ctxsnip.dialects.base import Dialect

# Marks a log that all who open with the same words share, each on a branch of their own.
UNNAMED = ".unnamed"


def by_opening(dialect: Dialect, messages: Iterable[Payload]) -> tuple[str, int]:
    """Hash all up to the first thing that was typed. Also return how many messages that is."""
    name, count = "", 0
    for message in messages:
        facts = dialect.describe(as_value(message))
        name, count = chain(name, facts.digest), count + 1
        if facts.typed or facts.side == "assistant":
            break
    return name + UNNAMED, count
