"""How often a pointer is added, and how often the recording's next steps needed the round that it points to.

    python -m benchmarks.pointers CORPUS

Each conversation is replayed under the default policy. The recorded model saw everything, and never saw a pointer.
"""

import argparse
import random
import re
import statistics
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from benchmarks.recall.export import conversations
from ctxsnip.conversation.simulation import Simulation
from ctxsnip.core.branch import Message
from ctxsnip.core.codec import as_value, strings
from ctxsnip.core.options import Options
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import pointers
from ctxsnip.replay.player import Assumed, play

NEXT_STEPS, FETCHED_AGAIN = 5, 5
NAME = re.compile(r"\b(?=\w{6})(?=\w*(?:_|[a-z][A-Z0-9]))[A-Za-z_]\w+")


def terms(situation: Situation, payloads: list) -> set[str]:
    """Return what a model could not guess in these messages: their names and their longer lines."""
    parts = [part for payload in payloads for part in situation.dialect.any_parts(as_value(payload))]
    said = [part for part in parts if part.kind not in ("thinking", "media")]
    text = "\n".join(each for part in said for each in strings(part.arguments or part.text))
    lines = (line.strip("0123456789 \t\r+-:|→") for line in text.split("\n"))
    return {*NAME.findall(text), *(line for line in lines if len(line) >= 24)}


class Watch:
    """Follows each pointer for the next steps, and beside it a removed round that is drawn at random."""

    def __init__(self) -> None:
        self.counts, self._chance = Counter[str](), random.Random(1)
        self.seconds: list[float] = []
        self._open: list[tuple[str, Message, int, set[str]]] = []

    def pointed(self, now: Situation, uuid: str) -> None:
        branch, in_view = now.branch, terms(now, now.layout.payloads)
        removed = [each for each in branch.rounds if any(now.view.lacks(one.uuid) for one in each.messages)]
        self.counts["pointers"] += 1
        self.counts["pointers after a prompt"] += branch.messages[-1].facts.typed
        for kind, each in (("pointed", branch.by_uuid[uuid].rounds[0]), ("random", self._chance.choice(removed))):
            lost = terms(now, [message.source for message in each.messages]) - in_view
            self._open.append((kind, branch.messages[-1], len(branch.rounds), lost))

    def follow(self, now: Situation) -> None:
        for entry in [entry for entry in self._open if len(now.branch.rounds) >= entry[2] + NEXT_STEPS]:
            self._open.remove(entry)
            kind, last, _, lost = entry
            if last.uuid in now.branch.by_uuid:
                since = now.branch.messages[last.index + 1 :]
                said = terms(now, [each.source for each in since if each.facts.side == "assistant"])
                got = terms(now, [each.source for each in since if each.facts.results])
                self.counts[f"{kind}: followed for {NEXT_STEPS} steps"] += 1
                self.counts[f"{kind}: used"] += bool(said & lost)
                self.counts[f"{kind}: used or fetched again"] += bool(said & lost) or len(got & lost) >= FETCHED_AGAIN

    def play(self, path: Path) -> None:
        look, simulate, self._open = pointers.look, Simulation.play, []

        def looking(now, lost):
            began = time.thread_time()
            pointer, lost = look(now, lost)
            self.seconds.append(time.thread_time() - began)
            self.counts["requests after a cut"] += 1
            self.follow(now)
            if pointer:
                self.pointed(now, pointer.to)
            return pointer, lost

        def simulating(*arguments, **named):
            self.counts["requests"] += 1
            return simulate(*arguments, **named)

        with mock.patch.object(pointers, "look", looking), mock.patch.object(Simulation, "play", simulating):
            play(path, Assumed(Options()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", nargs="+", default=[], help="keep the files whose path holds one of these")
    given, watch = parser.parse_args(), Watch()
    for path in conversations(given.corpus, given.only):
        watch.play(path)
    for name, count in sorted(watch.counts.items()):
        print(f"{name:36} {count:6,}")
    if ms := [1000 * each for each in watch.seconds]:
        print(
            f"CPU ms a request: median {statistics.median(ms):.2f}, mean {statistics.mean(ms):.2f}, most {max(ms):.0f}"
        )


if __name__ == "__main__":
    main()
