"""What a policy is asked. It proposes; the engine's rules for what may go, and the provider's limits, still hold."""

from typing import Protocol, Self

from ctxsnip.core.branch import Round
from ctxsnip.core.codec import Json
from ctxsnip.core.entries import Change
from ctxsnip.engine.outgoing import Breakpoints
from ctxsnip.engine.situation import Situation


class Policy(Protocol):
    """A policy is a value. What it learns while it answers is in the policy that it returns beside the answer."""

    def cut(self, situation: Situation) -> tuple[Change | None, Self]:
        """Propose an automatic cut. The model's pending snips go with it."""

    def pays(self, situation: Situation, first: int, tokens: int) -> bool:
        """Whether to cut now for a model's snip, which frees these tokens from this position on."""

    def stale(self, situation: Situation, budget: int | None) -> tuple[Change | None, Self]:
        """Propose a cut whatever it costs: of what is stale, or of as much as brings the prompt down to `budget`."""

    def least_needed(self, situation: Situation) -> tuple[list[Round], Self]:
        """Return the visible rounds that may go to make room, the least needed first."""

    def nudge(self, situation: Situation) -> tuple[str | None, Self]:
        """Return words that invite the model to snip, if now is the time."""

    def sending(self, situation: Situation) -> tuple[Breakpoints | None, Json, Self]:
        """Return the breakpoints for this request, and a memo that is stored with its response."""
