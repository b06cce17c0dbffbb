"""The default policy with its timing taken over, so that a few requests show what a long conversation would."""

from typing import Literal, Self

from ctxsnip.core.codec import Json
from ctxsnip.core.entries import Change
from ctxsnip.engine.edits import proposal
from ctxsnip.engine.outgoing import Breakpoints
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import nudge
from ctxsnip.policy.cache import CacheState
from ctxsnip.policy.default import DefaultPolicy

Cue = Literal["", "nudge", "hour"]
_TAKEN = 3


class _ForAnHour(CacheState):
    @property
    def hour(self) -> bool:
        return self.may_ask_hour


class Cued(DefaultPolicy, frozen=True):
    """It chooses only when. The words, the notices and the breakpoints are those of the default policy."""

    cue: Cue = ""

    def cut(self, situation: Situation) -> tuple[Change | None, Self]:
        return None, self

    def pays(self, situation: Situation, first: int, tokens: int) -> bool:
        return True

    def stale(self, situation: Situation, budget: int | None) -> tuple[Change | None, Self]:
        """Take the oldest rounds that have a call."""
        rounds = [each for each in situation.visible_rounds() if each.calls][:_TAKEN]
        return self.worded(situation, proposal("auto", "it was stale", rounds)) if rounds else (None, self)

    def nudge(self, situation: Situation) -> tuple[str | None, Self]:
        if self.cue != "nudge":
            return None, self
        survey, learned = self._survey(situation)
        named = nudge.largest(nudge.offers(situation, survey))
        return nudge.wording(situation, named) if named else None, learned

    def sending(self, situation: Situation) -> tuple[Breakpoints | None, Json, Self]:
        breakpoints, memo, learned = super().sending(situation)
        return _ForAnHour(situation, 0.0).breakpoints() if self.cue == "hour" else breakpoints, memo, learned
