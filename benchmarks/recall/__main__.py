"""How often a search with `recall` finds the right round. benchmarks/README.md gives the steps.

python -m benchmarks.recall export CORPUS --seed 1 --count 60 > rounds.txt
python -m benchmarks.recall score CORPUS queries.jsonl [--replayed]
python -m benchmarks.recall cases CORPUS queries.jsonl > cases.txt
python -m benchmarks.recall judged CORPUS queries.jsonl verdicts.jsonl
python -m benchmarks.recall fit CORPUS tuning.jsonl
"""

import argparse
from collections.abc import Callable
from pathlib import Path

from benchmarks.recall import export, fit, judging, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    steps = parser.add_subparsers(required=True)

    def step(name: str, run: Callable[[argparse.Namespace], None], help: str, *files: str) -> argparse.ArgumentParser:
        made = steps.add_parser(name, help=help)
        made.set_defaults(run=run)
        for file in ("corpus", *files):
            made.add_argument(file, type=Path)
        return made

    exporting = step("export", export.export, "print sampled rounds, for a reader to write queries for")
    exporting.add_argument("--seed", type=int, default=1)
    exporting.add_argument("--count", type=int, default=60)
    exporting.add_argument("--only", nargs="+", default=[], help="keep the files whose path holds one of these")
    exporting.add_argument("--characters", type=int, default=1200, help="how much of each round is shown")
    exporting.add_argument("--skip", nargs="+", type=Path, default=[], help="leave out the rounds of these queries")
    scoring = step("score", score.score, "run a file of queries", "queries")
    scoring.add_argument("--replayed", action="store_true", help="search only what the default policy has removed")
    scoring.add_argument("--misses", type=int, metavar="CHARACTERS", help="show so much of each answer that failed")
    step("cases", judging.export_cases, "print the first round of each miss, for a blind judge", "queries")
    step("judged", judging.score_verdicts, "count the judge's verdicts", "queries", "verdicts")
    step("fit", fit.report, "fit the ranking's weights").add_argument("queries", type=Path, nargs="+")
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
