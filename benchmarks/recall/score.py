"""Run queries, and count what their answers hold."""

import argparse
import re
import statistics
import time
from collections import Counter

from benchmarks.recall.queries import Recall, holds, read_lines, whole
from benchmarks.recall.settings import replayed, strict
from ctxsnip.core.facts import estimate_tokens

HEADING = re.compile(r"^=== (\w+)(?:,.*)? ===$", re.MULTILINE)
NOTHING = "Nothing removed matches"
MENTION = re.compile(r"^(\w+) ", re.MULTILINE)


def named_in(answer: str) -> list[str]:
    more = answer.rpartition("\n[These steps have" if answer.startswith(NOTHING) else "\n[More steps match")
    return HEADING.findall(answer) + (MENTION.findall(more[2]) if more[1] else [])


def marks(recall: Recall, asked: dict, answer: str) -> dict[str, bool]:
    found, nothing = named_in(answer), answer.startswith(NOTHING)
    if not asked.get("id"):
        return {"absent: nothing matches": nothing}
    right = [holds(whole(recall, name), asked["wants"]) for name in found]
    named, right, found = any(right), [] if nothing else right, [] if nothing else found
    return {
        "a right round is first": any(right[:1]),
        "a right round is in the top three": any(right[:3]),
        "a right round is named in the answer": named,
        "the sampled round is first": asked["id"] in found[:1],
        "the sampled round is in the top three": asked["id"] in found[:3],
        "the answer shows the wanted text": holds(answer, asked["wants"]),
        "wrongly: nothing matches": nothing,
        f"a right round is first, {asked.get('kind', 'any')} queries": any(right[:1]),
    }


def print_share(name: str, count: int, total: int) -> None:
    print(f"{name:50} {count:3} of {total:3}  {count / max(1, total):4.0%}")


def score(given: argparse.Namespace) -> None:
    queries = read_lines(given.queries)
    hits, totals, sizes, seconds = Counter[str](), Counter[str](), [], []
    for asked, recall in (replayed if given.replayed else strict)(given.corpus, queries):
        began = time.process_time()
        answer = recall(query=asked["query"])
        seconds.append(time.process_time() - began)
        sizes.append(estimate_tokens(answer))
        marked = marks(recall, asked, answer)
        hits.update(name for name, mark in marked.items() if mark)
        totals.update(marked.keys())
        if given.misses and not next(iter(marked.values())):
            print(f"\n#### {asked.get('id') or 'absent'}: {asked['query']}\n{answer[: given.misses]}")
    if given.replayed:
        print("Replayed: only what the default policy has removed competes.")
        print_share("asked, since the policy removed their round", len(sizes), sum("id" in each for each in queries))
    else:
        print("Strict: every message counts as removed.")
    for name in sorted(totals):
        print_share(name, hits[name], totals[name])
    if sizes:
        print(f"Estimated tokens of an answer: median {statistics.median(sizes):,.0f}, most {max(sizes):,}")
        print(f"CPU ms a search: median {statistics.median(seconds) * 1000:.0f}, most {max(seconds) * 1000:.0f}")
