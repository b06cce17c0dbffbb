"""Fit the weights in policy/need.py to recorded conversations, and score them on projects that they have not seen.

    python -m benchmarks.fit_need FOLDER... [--without PROJECT]

A transcript's project is the name of the folder that it is in, one or two levels down. Each transcript is replayed.
Every piece that the policy weighs is noted with its clues, and then with the calls that went on to need it.
"""

import argparse
import json
from bisect import bisect_left
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import Options
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import default, need, notices
from ctxsnip.policy.features import Reading, Work
from ctxsnip.policy.stale import Survey
from ctxsnip.policy.terms import Terms, terms_in
from ctxsnip.replay import misses, player

# One piece is seen at many looks, so the rows are far from independent. This pulls all weights but two towards zero.
RIDGE, STEPS = 30.0, 25
# Ways are scored by the share of tokens that they free before these shares of all needs are missed.
MISSED = (0.05, 0.1, 0.2, 0.3)


class Row(NamedTuple):
    project: str
    held: need.Held
    clues: need.Clues
    tokens: int
    # Of the next requests: how many the recording has, and how many needed it, for a name and for a line.
    requests: int
    for_names: int
    for_lines: int


class Timeline:
    """One conversation: the pieces that were weighed, and each time that a term was needed or shown again."""

    def __init__(self) -> None:
        self.rounds: set[str] = set()
        self.events: dict[int, list[tuple[int, bool]]] = defaultdict(list)
        self.pieces: dict[tuple[int, int], tuple[Terms, need.Held, need.Clues, int]] = {}

    def catch_up(self, situation: Situation, reading: Reading) -> None:
        for message, work in reading.known.values():
            if message.uuid in self.rounds:
                continue
            if isinstance(work, Work):
                calls = [part for part in notices.said_in(situation, message.rounds[0]) if part.kind == "call"]
                needed = terms_in("\n".join(text for call in calls for text in misses.needed_by(call)))
                self._note(needed.names | (needed.lines & work.written), needed=True)
                self._note(work.written.union(work.said, *(each for done in work.uses for each in done.result.terms)))
                self.rounds.add(message.uuid)
            elif message.index > situation.branch.rounds[-1].start if situation.branch.rounds else True:
                self._note(work.terms.names | work.terms.lines)

    def _note(self, terms: frozenset[int], *, needed: bool = False) -> None:
        for term in terms:
            self.events[term].append((len(self.rounds), needed))

    def needs(self, terms: frozenset[int], now: int) -> int:
        """A term that is shown again before it is used was not needed from the piece."""
        later = (events for term in terms if (events := self.events[term]) and events[-1][0] >= now)
        firsts = (events[bisect_left(events, now, key=lambda event: event[0])] for events in later)
        return len({at for at, needed in firsts if needed and at < now + need.HORIZON})


def rows_of(path: Path, project: str) -> list[Row]:
    timeline = Timeline()

    class Listening(Survey):
        def __init__(self, situation: Situation, reading: Reading) -> None:
            super().__init__(situation, reading)
            timeline.catch_up(situation, reading)

        def chance(self, lost: Terms, held: need.Held, clues: need.Clues, tokens: int) -> float:
            timeline.pieces[len(timeline.rounds), hash(lost)] = lost, held, clues, tokens
            return super().chance(lost, held, clues, tokens)

    # A careful policy leaves more pieces to be seen as they age.
    with mock.patch.object(default, "Survey", Listening):
        player.play(path, player.Assumed(Options(cutting="careful")))
    return [
        Row(project, held, clues, tokens, requests, timeline.needs(lost.names, now), timeline.needs(lost.lines, now))
        for (now, _), (lost, held, clues, tokens) in timeline.pieces.items()
        if (requests := min(need.HORIZON, len(timeline.rounds) - now))
    ]


class Table:
    """The rows as arrays."""

    def __init__(self, rows: list[Row]) -> None:
        self.project, self.tokens, self.requests, names, lines = (
            np.array([getattr(row, name) for row in rows])
            for name in ("project", "tokens", "requests", "for_names", "for_lines")
        )
        # Which kind of name was needed is not told apart, so those two ways are fitted together.
        self.counts = {("printed", "written"): names, ("lines",): lines}
        self.needs = np.maximum(names, lines)
        self.age = np.array([row.clues.age for row in rows])
        self.has = {way: np.array([getattr(row.held, way) > 0 for row in rows]) for way in need.Held._fields}
        self.inputs = {
            way: np.array([need.inputs(way, getattr(row.held, way) or 1, row.clues) for row in rows])
            for way in self.has
        }

    def chances(self, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {way: self.has[way] * np.exp(self.inputs[way] @ each) for way, each in weights.items()}

    def fit(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """Poisson regression by Fisher scoring."""
        found: dict[str, np.ndarray] = {}
        for ways, counts in self.counts.items():
            sizes = [self.inputs[way].shape[1] for way in ways]
            ridge = np.concatenate([[1e-3, 1e-3, *[RIDGE] * (size - 2)] for size in sizes])
            weights = np.concatenate([[-8.0, *[0.0] * (size - 1)] for size in sizes])
            for _ in range(STEPS):
                found |= zip(ways, np.split(weights, np.cumsum(sizes)[:-1]), strict=True)
                parts = {way: each * self.requests for way, each in self.chances({w: found[w] for w in ways}).items()}
                expected = (sum(parts.values()) + 1e-9)[chosen]
                slopes = np.hstack([self.inputs[way] * parts[way][:, None] for way in ways])[chosen]
                information = (slopes / expected[:, None]).T @ slopes + np.diag(ridge)
                step = np.linalg.solve(information, slopes.T @ (counts[chosen] / expected - 1) - ridge * weights)
                weights = weights + step / max(1, np.abs(step).max())
        return found

    def freed(self, order: np.ndarray) -> list[float]:
        """Cut in this order, and return the share of tokens freed at each share of needs missed."""
        ranked = np.argsort(order, kind="stable")
        freed, missed = np.cumsum((self.tokens * self.requests)[ranked]), np.cumsum(self.needs[ranked])
        return [round(float(np.interp(share * missed[-1], missed, freed) / freed[-1]), 3) for share in MISSED]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--without", action="append", default=[], help="leave this project out of the printed weights")
    arguments, rows = parser.parse_args(), list[Row]()
    for folder in arguments.folders:
        for path in sorted(folder.rglob("*.json*")):
            try:
                rows += rows_of(path, path.relative_to(folder).parts[0])
            except CtxsnipError as error:
                print(f"Passed over: {error}")
    if not rows:
        parser.error("no conversation there is long enough for a cut to be weighed")
    table, held_out = Table(rows), np.zeros(len(rows))
    for project in sorted(set(table.project)):
        unseen = table.project == project
        held_out[unseen] = sum(table.chances(table.fit(~unseen)).values())[unseen]
        expected = (held_out * table.requests)[unseen].sum()
        print(f"{project}: {unseen.sum():,} pieces, {table.needs[unseen].sum():,} needs, {expected:,.0f} expected")
    print(f"Share of tokens freed with {', '.join(f'{share:.0%}' for share in MISSED)} of needs missed:")
    print("  fitted on the other projects", table.freed(held_out / table.tokens))
    print("  oldest first                ", table.freed(-table.age))
    print("  largest first               ", table.freed(-table.tokens))
    fitted = table.fit(~np.isin(table.project, arguments.without))
    named = {way: dict(zip(need.WEIGHTS[way], fitted[way].round(2).tolist(), strict=True)) for way in need.WEIGHTS}
    print("WEIGHTS =", json.dumps(named))


if __name__ == "__main__":
    main()
