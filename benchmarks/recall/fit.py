"""Fit the weights in engine/scoring.py to queries, and score them on projects that they have not seen.

A transcript's project is the name of the folder that it is in.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks.recall.queries import by_file, holds, read_lines, whole
from ctxsnip.engine import ranking, recall
from ctxsnip.engine.excerpts import written
from ctxsnip.engine.scoring import Signs
from ctxsnip.transcripts.opening import open_transcript

RIDGE, STEPS = 8.0, 12
# Another round that holds the wanted text may do so by chance, so it teaches less than the drawn one.
OTHER_RIGHT = 0.15


class Search(NamedTuple):
    """One query. Each array has a row for each finalist."""

    project: str
    signs: np.ndarray
    # How right each is: one for the drawn round, and nought for one without the wanted text.
    right: np.ndarray


def searches(corpus: Path, queries: list[dict]) -> Iterator[Search]:
    for file, group in by_file(each for each in queries if each.get("id")):
        session = open_transcript(corpus / file).session
        for asked in group:
            with mock.patch.object(recall, "rank", return_value=[]) as rank:
                session.recall(query=asked["query"])
            found, drawn = list(ranking.finalists(*rank.call_args.args)), whole(session.recall, asked["id"])
            texts = [written(each.sections) for each in found]
            right = [holds(text, asked["wants"]) * (1 if drawn.endswith(text) else OTHER_RIGHT) for text in texts]
            signs = np.array([each.signs for each in found], float).reshape(-1, len(Signs._fields))
            yield Search(Path(file).parent.name, signs, np.array(right))


def fit(every: list[Search]) -> np.ndarray:
    """Make the right rounds as likely as can be among each query's finalists: a softmax, by Fisher scoring."""
    usable = [each for each in every if each.right.any()]
    ridge = RIDGE * np.vstack([each.signs for each in usable]).var(axis=0) + 1e-6
    weights = np.zeros(len(ridge))
    for _ in range(STEPS):
        slope, information = -ridge * weights, np.diag(ridge)
        for _, signs, right in usable:
            chances = np.exp(signs @ weights)
            chances /= chances.sum()
            centred = signs - chances @ signs
            slope += (chances * right) @ centred / (chances @ right)
            information += (centred.T * chances) @ centred
        weights += np.linalg.solve(information, slope)
    return weights


def hits(every: list[Search], weights: np.ndarray) -> int:
    # Of equals, the last is the newest.
    return sum(bool(right[::-1][(signs @ weights)[::-1].argmax()]) for _, signs, right in every if right.any())


def report(given: argparse.Namespace) -> None:
    every = list(searches(given.corpus, [each for path in given.queries for each in read_lines(path)]))
    if len(projects := sorted({each.project for each in every if each.right.any()})) < 2:
        raise SystemExit("The queries must find rounds of at least two projects.")
    held_out = 0
    for project in projects:
        unseen = [each for each in every if each.project == project]
        held_out += (found := hits(unseen, fit([each for each in every if each.project != project])))
        print(f"{project}: {found} of {len(unseen)}")
    weights = fit(every)
    print(f"A right round scores highest, fitted on the other projects: {held_out / len(every):.1%}")
    print(f"A right round scores highest, fitted on all:                {hits(every, weights) / len(every):.1%}")
    print("WORTH =", Signs(*weights.round(2).tolist()))
