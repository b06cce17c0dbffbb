"""What a user may choose. The library, the proxy and `replay` all take the same."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

from ctxsnip.core.errors import CtxsnipError

Cutting = Literal["lean", "balanced", "careful"]
PRICE_NAMES = ("input", "output", "read", "write", "write_hour")


class OptionKeywords(TypedDict, total=False):
    """`Options`, where they are given as keywords."""

    auto: bool
    cutting: Cutting
    shadow: bool
    keep_tools: Collection[str]
    window: int | None
    prices: Mapping[str, float] | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    # False is the plain protocol: only the model or the user cuts, and cache breakpoints are left alone.
    auto: bool = True
    # "lean" cuts more and saves more, and the model misses more. "careful" does the opposite.
    cutting: Cutting = "balanced"
    # Make no new change to any request, and record what would have been saved.
    shadow: bool = False
    # Tools whose rounds are never cut automatically.
    keep_tools: Collection[str] = ()
    # In place of what the price list says of the model: its window in tokens, and dollars a million tokens.
    window: int | None = None
    prices: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        kept = (self.keep_tools,) if isinstance(self.keep_tools, str) else tuple(self.keep_tools)
        object.__setattr__(self, "keep_tools", kept)
        if self.cutting not in get_args(Cutting):
            raise CtxsnipError(f"Cutting is lean, balanced or careful, not {self.cutting!r}.")
        if self.window is not None and self.window <= 0:
            raise CtxsnipError(f"The window must be a number of tokens above zero, not {self.window!r}.")
        for name, price in (self.prices or {}).items():
            if name not in PRICE_NAMES:
                raise CtxsnipError(f"{name!r} is not a price. The names are {', '.join(PRICE_NAMES)}.")
            if not isinstance(price, int | float) or not math.isfinite(price) or price < 0:
                raise CtxsnipError(f"The price {name} must be dollars a million tokens, zero or more, not {price!r}.")
