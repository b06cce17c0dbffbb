"""A first round that lacks the noted text may answer the query all the same. A blind judge says whether it does.

The cases also hold some first rounds that are right, and some drawn at random, which show how strict the judge is.
"""

import argparse
import random
from hashlib import sha256
from typing import Literal, NamedTuple

from benchmarks.recall.export import abridged, sizeable_rounds
from benchmarks.recall.queries import holds, read_lines, whole
from benchmarks.recall.score import HEADING, print_share
from benchmarks.recall.settings import strict
from ctxsnip.transcripts.opening import open_transcript

# One of so many right answers is judged too, and for each a round drawn at random.
CONTROL_EVERY = 5
# In characters.
SHOWN = 5000


class Case(NamedTuple):
    kind: Literal["miss", "right", "random"]
    query: str
    text: str

    @property
    def name(self) -> str:
        """It tells nothing of the kind, and a verdict on another answer does not fit it."""
        return sha256(repr(self).encode()).hexdigest()[:8]


def cases(given: argparse.Namespace) -> tuple[list[Case], int, int]:
    """Return the cases in no telling order, the number of queries, and the number with a right round first."""
    queries = [each for each in read_lines(given.queries) if each.get("id")]
    found, right, chance = list[Case](), 0, random.Random(1)
    for asked, recall in strict(given.corpus, queries):
        for name in HEADING.findall(recall(query=asked["query"]))[:1]:
            is_right = holds(text := whole(recall, name), asked["wants"])
            right += is_right
            if not is_right:
                found.append(Case("miss", asked["query"], text))
            elif right % CONTROL_EVERY == 0:
                other = chance.choice(sizeable_rounds(open_transcript(given.corpus / asked["file"]).session))
                found += [Case("right", asked["query"], text), Case("random", asked["query"], whole(recall, other))]
    return sorted(found, key=lambda each: each.name), len(queries), right


def export_cases(given: argparse.Namespace) -> None:
    for case in cases(given)[0]:
        print(f"\n#### case: {case.name}\n#### query: {case.query}\n{abridged(case.text, SHOWN)}")


def score_verdicts(given: argparse.Namespace) -> None:
    verdicts = {each.get("case"): each.get("answers") for each in read_lines(given.verdicts)}
    found, queries, right = cases(given)
    if lacking := [each.name for each in found if not isinstance(verdicts.get(each.name), bool)]:
        raise SystemExit(f"These cases have no verdict of true or false: {', '.join(lacking)}")

    def passed(kind: str) -> tuple[int, int]:
        judged = [verdicts[each.name] for each in found if each.kind == kind]
        return sum(judged), len(judged)

    print("Judged: every message counts as removed, and a judge has read each first round that is not right.")
    print_share("the first round is right, or answers the query", right + passed("miss")[0], queries)
    print_share("a right round is first", right, queries)
    print_share("other first rounds that answer the query", *passed("miss"))
    print_share("control: right rounds that the judge passed", *passed("right"))
    print_share("control: random rounds that the judge passed", *passed("random"))
