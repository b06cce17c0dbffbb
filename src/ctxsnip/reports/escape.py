"""Conversation text may come from any web page that a tool has read, so it is made inert before it is shown."""

import re

# Controls, what reorders or breaks a line unseen, tag characters (invisible text), and half a surrogate pair.
_ACTIVE = re.compile(
    "\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)
_PLAIN = bytes([9, 10, *range(32, 127)])


def printable(text: str) -> str:
    """Spell out, as \\x1b or \\u202e, whatever a terminal or a browser would obey rather than show."""
    if text.isascii() and not text.encode().translate(None, _PLAIN):  # most text, and far quicker to tell
        return text
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)
