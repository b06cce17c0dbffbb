"""What competes with the round that a query is after. Each setting yields queries, and a `recall` for each."""

import random
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.reading.playing import Recording, Run
from benchmarks.recall.queries import Recall, by_file, holds, whole
from ctxsnip.conversation.reader import Reader
from ctxsnip.core.facts import Part
from ctxsnip.transcripts.opening import open_transcript


def strict(corpus: Path, queries: list[dict]) -> Iterator[tuple[dict, Recall]]:
    """Every message counts as removed, later ones too."""
    for file, group in by_file(queries):
        recall = open_transcript(corpus / file).session.recall
        for asked in group:
            if asked.get("id") and not holds(whole(recall, asked["id"]), asked["wants"]):
                raise SystemExit(f"Round {asked['id']} does not hold {asked['wants']!r}.")
            yield asked, recall


def replayed(corpus: Path, queries: list[dict]) -> Iterator[tuple[dict, Recall]]:
    """Only what the default policy has removed, at a random request after it removed the round. It may never do so."""
    for file, group in by_file(each for each in queries if each.get("id")):
        original, recording = open_transcript(corpus / file).session.recall, Recording(corpus / file, None)
        removed, due = _removals(recording), defaultdict(list)
        for asked in group:
            drawn = whole(original, asked["id"])
            # A replay gives other ids, so the round is known by its text.
            for name, (number, texts) in removed.items():
                if holds("\n".join(texts), asked["wants"]) and all(text in drawn for text in texts):
                    later = range(number, recording.stretch(number).stop)
                    due[random.Random(asked["id"]).choice(later)].append(asked | {"id": name})
                    break
        run = Run(recording)
        for number in sorted(due):
            list(run.until(number + 1))
            yield from ((asked, partial(_recall, run.reader())) for asked in due[number])


def _removals(recording: Recording) -> dict[str, tuple[int, list[str]]]:
    """Return by its id each round that was cut, with the request that first lacked it, and its texts."""
    run, found = Run(recording), {}
    for number, sent in run.until(len(recording.steps)):
        for each in run.removed(sent) if sent.is_cut else ():
            found.setdefault(each.id, (number, [text for part in each.parts for text in _texts(part)]))
    return found


def _texts(part: Part) -> list[str]:
    if part.kind == "call" and part.arguments:
        return [each for each in part.arguments.values() if isinstance(each, str)]
    return [part.text] if part.kind in ("text", "thinking", "call", "result") else []


def _recall(reader: Reader, id: str | None = None, *, query: str | None = None, page: int = 1) -> str:
    return reader.recall({"id": id, "query": query, "page": page})
