"""The limit that the user agrees to. A request is sent only if the most that it could cost still fits."""

import math

from ctxsnip.clients.doctor.live.bodies import MOST_OUTPUT
from ctxsnip.core.cost import Model
from ctxsnip.core.facts import Usage

# No tokenizer makes more tokens of a text than it has bytes. A provider adds words of its own, about tools for one.
_ADDED_TOKENS = 1000
# The limit is the worst case of this many requests of the largest size. Real ones cost far less, so more of them fit.
# With no price it is in tokens, which no cache makes fewer.
_WORST_CASES, _WORST_CASES_IN_TOKENS = 5, 9
_BY_THE_TOKEN = Model(input=1e6, output=1e6, read=1e6, write=1e6, write_hour=1e6)


class Purse:
    """Amounts are dollars where the model's prices are `known`, and tokens where they are not."""

    def __init__(self, models: list[Model], largest: int) -> None:
        """The dearest of `models` counts, since any project's file may set a price. `largest` is a request's bytes."""
        known = [each for each in models if each.known]
        self.known, self._models = bool(known), known or [_BY_THE_TOKEN]
        self._added = _ADDED_TOKENS
        most = (_WORST_CASES if known else _WORST_CASES_IN_TOKENS) * self.worst(largest, hour=False)
        self.limit = math.ceil(most * 100) / 100 if self.known else math.ceil(most / 1000) * 1000
        self.spent = 0.0

    def worst(self, size: int, *, hour: bool) -> float:
        """Return the most that a request of this many bytes can cost. `hour`: it asks for the one-hour cache."""
        tokens = size + self._added
        ways = Usage(fresh=tokens, output=MOST_OUTPUT), Usage(written=tokens, output=MOST_OUTPUT)
        return max(self._cost(each, hour) for each in ways)

    def _cost(self, usage: Usage, hour: bool) -> float:
        return max(model.cost(usage, "1h" if hour else None) for model in self._models)

    def allows(self, size: int, *, hour: bool) -> bool:
        return self.spent + self.worst(size, hour=hour) <= self.limit

    def pay(self, size: int, usage: Usage | None, *, hour: bool) -> None:
        """Without a report, the worst is taken to have happened. A prompt of no tokens is no report."""
        usage = usage if usage and usage.prompt else None
        self._added = max(self._added, usage.prompt if usage and usage.prompt > size else 0)  # a gateway's own prompt
        self.spent += self._cost(usage, hour) if usage else self.worst(size, hour=hour)

    def words(self, amount: float) -> str:
        if not self.known:
            return f"{round(amount):,} tokens"
        cents = math.ceil(round(amount * 100, 6))
        return f"{cents:,} cent{'s' * (cents != 1)}"
