"""A policy of the caller's own: a function that says which rounds to cut. All else is the default policy's."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from msgspec.structs import replace

from ctxsnip.core import branch
from ctxsnip.core.entries import Change
from ctxsnip.core.facts import Part
from ctxsnip.core.ids import short_id
from ctxsnip.engine import ladder
from ctxsnip.engine.edits import proposal
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.default import DefaultPolicy


class Round:
    """A response of the model's and the results of its calls. It is good only while the policy is running."""

    def __init__(self, situation: Any, held: Any, age: int) -> None:
        self._situation: Situation = situation
        self._held: branch.Round = held
        # How many rounds have come since.
        self.age = age

    @property
    def id(self) -> str:
        return short_id(self._held.named_by.uuid)

    @property
    def tools(self) -> list[str]:
        return [call.name for call in self._held.calls]

    @property
    def tokens(self) -> int:
        return round(self._held.tokens * self._situation.scale)

    @property
    def calls(self) -> list[Part]:
        return [part for part in self._parts if part.kind == "call"]

    @property
    def results(self) -> list[Part]:
        return [part for part in self._parts if part.kind == "result"]

    @property
    def _parts(self) -> list[Part]:
        return [part for message in self._held.messages for part in self._situation.parts(message)]


class Prompt:
    """What is about to be sent."""

    def __init__(self, situation: Any) -> None:
        self._situation: Situation = situation
        self.tokens, self.window = self._situation.size, self._situation.window
        self._offered: list[Round] | None = None

    @property
    def rounds(self) -> list[Round]:
        """Those that may go, oldest first. Finding them takes time, so a policy that goes by size need not ask."""
        if self._offered is None:
            self._offered = _offered(self._situation)
        return list(self._offered)


# Returns the rounds to cut now, or None to leave this request to the default policy.
Policy = Callable[[Prompt], Iterable[Round] | None]


class OwnPolicy(DefaultPolicy, frozen=True, kw_only=True):
    choose: Policy
    warn: Callable[[str], object]

    def cut(self, situation: Situation) -> tuple[Change | None, Self]:
        prompt = Prompt(situation)
        try:
            answer = self.choose(prompt)
            chosen = None if answer is None else set(answer)
        except Exception as error:
            return self._failed(situation, f"raised {type(error).__name__}")
        if chosen is None:
            return super().cut(situation)
        if not chosen:
            return self._no_cut(situation, "chose nothing")
        if not chosen.issubset(offered := prompt.rounds):
            return self._failed(situation, "returned something that is not among `prompt.rounds`")
        change = proposal("auto", f"{self._name} chose it", [each._held for each in offered if each in chosen])
        return self.worded(situation, change) if situation.can_recall else (change, self)

    @property
    def _name(self) -> str:
        return f"the policy {getattr(self.choose, '__name__', type(self.choose).__name__)}"

    def _no_cut(self, situation: Situation, how: str) -> tuple[None, Self]:
        return None, replace(self, unsaved=replace(self._unsaved(situation), why=f"{self._name} {how}"))

    def _failed(self, situation: Situation, how: str) -> tuple[None, Self]:
        """The default might take just what this policy was written to keep."""
        self.warn(f"`policy` {how}. While it does, cuts are made only to stay within the window or the budget.")
        return self._no_cut(situation, how)


def _offered(situation: Situation) -> list[Round]:
    """A round that has been cut and stays, cleared, is not offered again: that would bring a cut with each request."""
    rounds, cleared = situation.branch.rounds, situation.view.cleared
    ages = dict(zip(reversed(rounds), range(len(rounds)), strict=True))
    return [
        Round(situation, each, ages[each])
        for each in ladder.expendable(situation)
        if not any(message.uuid in cleared for message in each.messages)
        and (not each.stays or ladder.clearable(situation, each))
    ]
