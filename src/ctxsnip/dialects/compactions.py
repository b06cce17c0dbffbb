"""Tell a compaction that a person asked for from the client's own."""

from collections.abc import Sequence

from ctxsnip.core.codec import Payload, as_value
from ctxsnip.dialects import authors
from ctxsnip.dialects.base import Dialect


def was_asked_for(dialect: Dialect, history: Sequence[Payload]) -> bool:
    """Whether a person has typed since a compaction. After its own, a client goes on by itself.

    Nothing else tells them apart: Claude Code keeps the last round after `/compact` too.
    """
    for message in map(as_value, reversed(history)):
        if (facts := dialect.describe(message)).side == "assistant":
            break
        texts = [part.text for part in dialect.parts(message) if part.kind == "text"] if facts.typed else []
        if any(map(authors.is_prompt, texts[facts.summary :])):
            return True
        if facts.summary:
            break
    return False
