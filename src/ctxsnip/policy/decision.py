"""What a policy answers, and a decision as it is built up from those answers."""

from collections.abc import Mapping
from typing import Protocol, Self

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.branch import Round
from ctxsnip.core.codec import Json
from ctxsnip.core.entries import Change, Edit, Segment
from ctxsnip.core.options import Options
from ctxsnip.engine.edits import seal
from ctxsnip.engine.ladder import Job
from ctxsnip.engine.outgoing import Breakpoints
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import pointers, repeats


class Policy(Protocol):
    """A policy is a value. What it learns while it answers is in the policy that it returns beside the answer."""

    def cut(self, situation: Situation) -> tuple[Change | None, Self]:
        """Propose an automatic cut. The model's pending snips go with it."""

    def pays(self, situation: Situation, first: int, tokens: int) -> bool:
        """Whether to cut now for a model's snip, which frees these tokens from this position on."""

    def stale(self, situation: Situation, budget: int | None) -> tuple[Change | None, Self]:
        """Propose a cut whatever it costs: of what is stale, or of as much as brings the prompt down to `budget`."""

    def room(self, situation: Situation) -> tuple[Change | None, Self]:
        """Propose a cut that brings a pressed prompt down to a relaxed size, as far as anything may go."""

    def worded(self, situation: Situation, change: Change) -> tuple[Change, Self]:
        """Put notices and placeholders into a cut that the model has chosen."""

    def least_needed(self, situation: Situation) -> tuple[list[Round], Self]:
        """Return the visible rounds that may go to make room, the least needed first."""

    def nudge(self, situation: Situation) -> tuple[str | None, Self]:
        """Return words that invite the model to snip, if now is the time."""

    def sending(self, situation: Situation) -> tuple[Breakpoints | None, Json, Self]:
        """Return the breakpoints for this request, and a memo that is stored with its response."""


class Planning(Struct, frozen=True):
    """What one decision hands on to the next."""

    policy: Policy
    # None where removed messages are freed, so that there is nothing to point from.
    lost: pointers.Lost | None = None
    removed: repeats.Removed = repeats.Removed()
    # The sizes at which the ladder and the collapse last looked, so that a vain search is not made every time.
    climbed_at: int = 0
    looked_at: int = 0
    # The ladder's last try did not meet the budget.
    misses_budget: bool = False


class Summaries(Struct, frozen=True):
    """What a summariser has to offer."""

    # One is being written in the background, or is ready.
    busy: bool = False
    ready: tuple[Job, str] | None = None
    # Those that earlier decisions have asked for, by the text that they sum up. A failure is an empty one.
    written: Mapping[str, str] = {}


class Decision(Struct, frozen=True):
    # Once the edits apply.
    situation: Situation
    planning: Planning
    edits: tuple[Edit, ...] = ()
    # Have this summary written, and decide again with it. All else in this decision is void.
    needs: Job | None = None
    # The summary that was ready is spent, and this one should be started in the background.
    spent: bool = False
    start: Job | None = None

    def then(self, change: Change | None, preserved: Segment | None = None) -> "Decision":
        if change is None:
            return self
        edit, situation = seal(self.situation, change, preserved)
        return replace(self, situation=situation, edits=(*self.edits, edit))

    def knowing(self, policy: Policy) -> "Decision":
        return self if policy is self.planning.policy else replace(self, planning=replace(self.planning, policy=policy))

    def under(self, options: Options) -> "Decision":
        return replace(self, situation=replace(self.situation, options=options))
