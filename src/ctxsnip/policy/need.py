"""How likely it is that the model's next call will need a piece of the history.

A piece can be needed in three ways: for a name that a tool printed, for a name that the model or the user wrote, or for
a line that an edit quotes. The chance of each is a product of one factor for each clue. They are small, so they add up.
`python -m benchmarks.fit_need` fits the weights.
"""

from collections.abc import Sequence
from math import exp, log, log1p
from operator import mul
from typing import NamedTuple

from ctxsnip.policy.actions import last_part
from ctxsnip.policy.features import Prompt, ToolUse
from ctxsnip.policy.keeping import InView

# The chance is the mean over this many requests, which is about as long as a piece waits for the next cut.
HORIZON = 50
# The latest calls are those of this many rounds. A file that nothing in view has touched counts as this old.
_LATEST, _UNTOUCHED = 20, 500


class Clues(NamedTuple):
    """Each is 0 or 1, or else the logarithm of a count."""

    # In rounds.
    age: float
    prompts_since: float
    # It holds a file's text, a diff or a report, and not just what a command printed.
    quotable: float
    is_edit: float
    # Of its file: the edits in view, and the rounds since it was last touched.
    edits: float
    untouched: float
    # The names that it shares with the latest calls, and with the latest prompt.
    in_calls: float
    in_prompt: float


class Held(NamedTuple):
    """How many terms only this piece holds, by the way in which they may be needed. Old ones count for less."""

    printed: float
    written: float
    lines: float


# By way: the weight of the constant, of the logarithm of the terms held, and of each clue that counts.
WEIGHTS: dict[str, dict[str, float]] = {
    "printed": {"constant": -8.02, "held": 0.69, "age": -0.18, "quotable": 0.81, "in_calls": 0.28},
    "written": {"constant": -5.63, "held": 0.62, "age": -0.22, "in_calls": 0.04},
    "lines": {
        "constant": -10.82,
        "held": 0.81,
        "quotable": 1.39,
        "is_edit": 0.98,
        "edits": 0.36,
        "untouched": -0.12,
        "prompts_since": -0.31,
        "in_calls": 0.1,
        "in_prompt": 0.65,
    },
}


def inputs(way: str, held: float, clues: Clues) -> list[float]:
    """Return what the weights of one way are multiplied by."""
    return [1.0, log(held), *(getattr(clues, name) for name in list(WEIGHTS[way])[2:])]


def chance(held: Held, clues: Clues) -> float:
    ways = (way for way in zip(Held._fields, held, strict=True) if way[1] > 0)
    return sum(exp(sum(map(mul, WEIGHTS[way].values(), inputs(way, count, clues)))) for way, count in ways)


class Focus:
    """What the conversation is about just now, against which each piece gives its clues."""

    def __init__(self, rounds: Sequence[InView], prompts: Sequence[Prompt]) -> None:
        self._turn, self._prompt = len(prompts), prompts[-1].terms.names if prompts else frozenset()
        latest = [each.work for each in rounds[-_LATEST:]]
        self._calls = set[int]().union(*(work.written for work in latest), *(work.said for work in latest))
        self._touched: dict[str, int] = {}
        # By the last part of its path, the path of each edit in view.
        self.edits: dict[str, list[str]] = {}
        for each in rounds:
            for action in (done.action for done in each.work.uses):
                self._touched |= dict.fromkeys(action.files, each.age)
                for path in action.changed:
                    self.edits.setdefault(last_part(path), []).append(path)

    def clues(self, each: InView, uses: Sequence[ToolUse], names: frozenset[int]) -> Clues:
        files = [file for done in uses for file in done.action.files]
        return Clues(
            age=log1p(each.age),
            prompts_since=log1p(self._turn - each.turn),
            quotable=any(done.quotable for done in uses),
            is_edit=any(done.action.kind == "edit" for done in uses),
            edits=log1p(max((len(self.edits.get(file, ())) for file in files), default=0)),
            untouched=log1p(min((self._touched[file] for file in files), default=_UNTOUCHED)),
            in_calls=log1p(len(names & self._calls)),
            in_prompt=log1p(len(names & self._prompt)),
        )
