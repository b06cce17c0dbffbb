"""Whether to believe the size that a provider reports of a prompt."""

from collections.abc import Callable

from ctxsnip.core.entries import Response
from ctxsnip.core.facts import HIGHEST_SCALE, token_scale

# How far a report may lie from the one before: a share of that, a multiple of what has come or gone, and some tokens.
_DRIFT, _MISJUDGED, _NOISE = 0.3, 3, 2000


def instead_of_report(last: Response | None, response: Response, searched: Callable[[], bool]) -> int:
    """Return the size that earlier reports give a prompt whose own is odd, and zero if that can be believed.

    A reply for which the provider `searched`, or ran another tool of its own, may report the sum of several passes.
    Any other odd report is believed once the next agrees with it.
    """
    if not response.measured or last is None or last.model != response.model:
        return response.estimate if response.measured > HIGHEST_SCALE * response.estimate and searched() else 0

    def from_last(size: int) -> int:
        """Return the expected size, or zero where the report is within reach of it."""
        growth = response.estimate - last.estimate
        expected = max(1, round(size + growth * token_scale(size, last.estimate)))
        doubt = _DRIFT * size + _MISJUDGED * abs(growth) + _NOISE
        return expected if abs(response.measured - expected) > doubt else 0

    confirmed = last.expected and last.usage and not from_last(last.usage.prompt) and not searched()
    return 0 if confirmed else from_last(last.measured)
