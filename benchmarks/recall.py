"""How often a search with `recall` finds the right round. docs/recall.md gives the method and the format of queries.

    python -m benchmarks.recall export CORPUS --seed 1 --count 60 --only PROJECT > rounds.txt
    python -m benchmarks.recall score CORPUS queries.jsonl

Every message of a conversation counts as removed, so each query has all of them to choose from.
"""

import argparse
import json
import random
import re
import statistics
import time
from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path

from ctxsnip.core.facts import estimate_tokens
from ctxsnip.session import Session
from ctxsnip.transcripts.opening import open_transcript

# A search among fewer rounds is too easy, and a smaller round is seldom cut.
FEWEST_ROUNDS, SMALLEST_ROUND = 30, 300
HEADING = re.compile(r"^=== (\w+)(?:,.*)? ===$", re.MULTILINE)
MENTION = re.compile(r"^(\w+) ", re.MULTILINE)


def conversations(corpus: Path, only: list[str]) -> list[Path]:
    paths = sorted(path for path in corpus.rglob("*.json*") if path.is_file())
    return [path for path in paths if not only or any(word in str(path.relative_to(corpus)) for word in only)]


def sizeable_rounds(session: Session) -> list[str]:
    """Return the ids of the rounds that hold a result and are worth cutting."""
    rounds = defaultdict(list)
    for record in session.records():
        if record.round_uuid:
            rounds[record.round_uuid].append(record)
    answered = [records for records in rounds.values() if records[-1].side == "user"]
    sizeable = [records for records in answered if sum(record.tokens for record in records) >= SMALLEST_ROUND]
    return [records[-1].id for records in sizeable] if len(answered) >= FEWEST_ROUNDS else []


def abridged(text: str, most: int) -> str:
    """Share the room among a round's parts, and show the start, middle and end of a long one."""
    parts = re.split(r"^(?=--- .* ---$)", text, flags=re.MULTILINE)[1:]
    room, shown = most, {}
    for left, part in zip(range(len(parts), 0, -1), sorted(parts, key=len), strict=True):
        share, middle = room // left, len(part) // 2
        pieces = part[: share // 2], part[middle : middle + share // 4], part[len(part) - share // 4 :]
        shown[part] = part if len(part) <= share else " […] ".join(pieces)
        room -= min(share, len(part))
    return "".join(map(shown.get, parts))


def read_queries(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def export(given: argparse.Namespace) -> None:
    used = {(each["file"], each.get("id")) for path in given.skip for each in read_queries(path)}
    candidates = [
        (path, name)
        for path in conversations(given.corpus, given.only)
        for name in sizeable_rounds(open_transcript(path).session)
        if (str(path.relative_to(given.corpus)), name) not in used
    ]
    chosen = sorted(random.Random(given.seed).sample(candidates, min(given.count, len(candidates))))
    for path, pairs in groupby(chosen, key=lambda pair: pair[0]):
        session = open_transcript(path).session
        print(f"\n######## file: {path.relative_to(given.corpus)}")
        for _, name in pairs:
            print(f"\n#### id: {name}\n{abridged(session.recall(name), given.characters)}")


def holds(text: str, wanted: str) -> bool:
    return "".join(wanted.split()) in "".join(text.split())


def whole(session: Session, name: str) -> str:
    first = session.recall(name)
    pages = int(found[1]) if (found := re.match(r"\[Page 1 of (\d+)", first)) else 1
    return first + "".join(session.recall(name, page=page).partition("\n")[2] for page in range(2, pages + 1))


def judge(session: Session, asked: dict, answer: str) -> dict[str, bool]:
    more = answer.rpartition("\n[More steps match")
    found = HEADING.findall(answer) + (MENTION.findall(more[2]) if more[1] else [])
    if not asked.get("id"):
        return {"absent: nothing matches": not found}
    if not holds(whole(session, asked["id"]), asked["wants"]):
        raise SystemExit(f"Round {asked['id']} does not hold {asked['wants']!r}.")
    right = [holds(whole(session, name), asked["wants"]) for name in found]
    return {
        "a right round is first": any(right[:1]),
        "a right round is in the top three": any(right[:3]),
        "a right round is named in the answer": any(right),
        "the sampled round is first": asked["id"] in found[:1],
        "the sampled round is in the top three": asked["id"] in found[:3],
        "the answer shows the wanted text": holds(answer, asked["wants"]),
        "wrongly: nothing matches": not found,
        f"a right round is first, {asked.get('kind', 'any')} queries": any(right[:1]),
    }


def score(given: argparse.Namespace) -> None:
    queries = read_queries(given.queries)
    hits, totals, sizes, seconds = Counter[str](), Counter[str](), [], []
    for file, group in groupby(sorted(queries, key=lambda each: each["file"]), key=lambda each: each["file"]):
        session = open_transcript(given.corpus / file).session
        for asked in group:
            began = time.process_time()
            answer = session.recall(query=asked["query"])
            seconds.append(time.process_time() - began)
            sizes.append(estimate_tokens(answer))
            verdicts = judge(session, asked, answer)
            hits.update(name for name, verdict in verdicts.items() if verdict)
            totals.update(verdicts.keys())
            if given.misses and not next(iter(verdicts.values())):
                print(f"\n#### {asked.get('id') or 'absent'}: {asked['query']}\n{answer[: given.misses]}")
    for name in sorted(totals):
        print(f"{name:50} {hits[name]:3} of {totals[name]:3}  {hits[name] / totals[name]:4.0%}")
    print(f"Estimated tokens of an answer: median {statistics.median(sizes):,.0f}, most {max(sizes):,}")
    print(f"CPU ms a search: median {statistics.median(seconds) * 1000:.0f}, most {max(seconds) * 1000:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    steps = parser.add_subparsers(required=True)
    exporting = steps.add_parser("export", help="print sampled rounds, for a reader to write queries for")
    scoring = steps.add_parser("score", help="run a file of queries")
    for each, run in ((exporting, export), (scoring, score)):
        each.add_argument("corpus", type=Path)
        each.set_defaults(run=run)
    exporting.add_argument("--seed", type=int, default=1)
    exporting.add_argument("--count", type=int, default=60)
    exporting.add_argument("--only", nargs="+", default=[], help="keep the files whose path holds one of these")
    exporting.add_argument("--characters", type=int, default=1200, help="how much of each round is shown")
    exporting.add_argument("--skip", nargs="+", type=Path, default=[], help="leave out the rounds of these queries")
    scoring.add_argument("queries", type=Path)
    scoring.add_argument("--misses", type=int, metavar="CHARACTERS", help="show so much of each answer that failed")
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
