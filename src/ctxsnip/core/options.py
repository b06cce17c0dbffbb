"""What a user may choose. The library, the proxy and `replay` all take the same."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    # False is the plain protocol: only the model or the user cuts, and cache markers are left alone.
    auto: bool = True
    # Make no new change to any request, and record what would have been saved.
    shadow: bool = False
    # Tools whose rounds are never cut automatically.
    keep_tools: Collection[str] = ()
    # In place of what the price list says of the model: its window in tokens, and dollars a million tokens.
    window: int | None = None
    prices: Mapping[str, float] | None = None
