"""What a transcript's reported usage says about the sizes that we estimate."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ctxsnip.core.facts import HIGHEST_SCALE, LOWEST_SCALE, token_scale

_TOLERANCE = 0.2


@dataclass(frozen=True, slots=True)
class Calibration:
    # Real tokens for each estimated one.
    scale: float = 1.0
    # The system prompt and tools, in estimated tokens. They are seldom saved, but the first request held them.
    head: int = 0

    def covered(self, estimate: int, reported: int) -> int:
        """Return the estimate that a reported size stands for.

        A request that went through a pruning proxy was smaller than its transcript, and a resume sends all of that.
        """
        implied = round(reported / self.scale)
        return estimate if not reported or abs(implied - estimate) < _TOLERANCE * estimate else implied


def calibrate(requests: Sequence[tuple[int, int]]) -> Calibration:
    """Each request is the estimate of its messages, and the prompt size that was reported for it."""
    if not requests:
        return Calibration()
    growths = [(after[0] - before[0], after[1] - before[1]) for before, after in pairwise(requests)]
    # Growth far from the estimate is no measure of it: something was cut, cleared or not saved.
    sound = [(guess, real) for guess, real in growths if guess > 0 and LOWEST_SCALE <= real / guess <= HIGHEST_SCALE]
    scale = token_scale(sum(real for _, real in sound), sum(guess for guess, _ in sound))
    estimate, reported = requests[0]
    return Calibration(scale, max(0, round(reported / scale) - estimate))
