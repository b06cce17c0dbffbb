"""What is stale, when a cut pays, and where the cache is marked."""

from ctxsnip.core.branch import Round
from ctxsnip.core.codec import Json
from ctxsnip.core.entries import Change
from ctxsnip.engine.marks import Plan
from ctxsnip.engine.situation import Situation


class Policy:
    """One a conversation. It may keep what it has worked out, but must do without after a restart or a rewind."""

    def cut(self, situation: Situation) -> Change | None:
        """Propose an automatic cut. The model's waiting snips go with it."""
        return None

    def pays(self, situation: Situation, first: int, tokens: int) -> bool:
        """Whether to cut now for a model's snip, which frees these tokens from this step on."""
        return True

    def least_needed(self, situation: Situation) -> list[Round]:
        """Return the visible rounds that may go to make room, the least needed first."""
        return [each for each in situation.visible_rounds()[:-3] if each.calls and not situation.why_kept(each, "auto")]

    def nudge(self, situation: Situation) -> str | None:
        return None

    def marks(self, situation: Situation) -> Plan | None:
        return None

    def memo(self, situation: Situation) -> Json:
        """Return what is stored with the response to this request, and comes back in `situation.responses()`."""
        return {}
