"""Choose the stops of a reading, and find them again."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import ceil
from pathlib import Path

from msgspec.structs import replace

from benchmarks.reading.forms import Reading, Stop, Wording, pretty
from benchmarks.reading.pages import digest, request_text, write_for_reader
from benchmarks.reading.playing import Recording, Run, Sent
from ctxsnip import CtxsnipError
from ctxsnip.replay.batch import find


def candidates(corpus: Path, window: int | None, tell: Callable[[str], object]) -> Iterator[Stop]:
    """Yield every request that has a new cut or a new nudge."""
    for path in sorted(each.path for each in find([corpus])):
        try:
            recording = Recording(path, window)
        except CtxsnipError as error:
            tell(f"Passed over: {error}")
            continue
        for number, sent in Run(recording).until(len(recording.steps)):
            if sent.is_cut or sent.is_nudged:
                # A reader gets the messages, and not the client's system prompt and tools.
                tokens = round(sent.usage.prompt * (1 - sent.request.head.tokens / sent.request.entry.estimate))
                name, kind = path.relative_to(corpus).as_posix(), "cut" if sent.is_cut else "nudge"
                yield Stop(name, number, path.parent.name, kind, recording.is_mid_turn(number), tokens)


def choose(stops: Sequence[Stop], cuts: int, nudges: int, seed: int) -> dict[str, Stop]:
    """Each choice is from the project, and then the conversation, that has had the fewest."""
    chance = random.Random(seed)
    left, chosen, had = chance.sample(stops, len(stops)), [], Counter()

    def take(total: int, fits: Callable[[Stop], bool]) -> None:
        while len(chosen) < total and (fitting := list(filter(fits, left))):
            chosen.append(stop := min(fitting, key=lambda each: (had[each.project], had[each.project, each.path])))
            left.remove(stop)
            had.update([stop.project, (stop.project, stop.path)])

    take(ceil(cuts / 3), lambda stop: stop.kind == "cut" and stop.mid_turn)
    take(cuts, lambda stop: stop.kind == "cut")
    take(len(chosen) + nudges, lambda stop: stop.kind == "nudge")
    # A stop's number must tell its reader nothing.
    return {f"{number:02}": stop for number, stop in enumerate(chance.sample(chosen, len(chosen)), 1)}


def revisit(reading: Reading, name: str) -> tuple[Run, Sent, str]:
    """Play up to a stop, and return its request, also as text."""
    stop = reading.stops[name]
    run = Run(Recording(Path(reading.corpus, stop.path), reading.window))
    end = min(stop.request + 1, len(run.recording.steps))
    found = [sent for number, sent in run.until(end) if number == stop.request]
    text = request_text(run.recording, found[0]) if found else ""
    if not found or stop.digest not in ("", digest(text)):
        raise CtxsnipError(f"Stop {name} is no longer the request that was read: ctxsnip or the corpus has changed.")
    return run, found[0], text


def export(reading: Reading, folder: Path, wording: Wording) -> None:
    for part in ("read", "answers"):
        (folder / part).mkdir(parents=True)
    for name, stop in reading.stops.items():
        *_, text = revisit(reading, name)
        write_for_reader(folder, name, text, wording)
        reading.stops[name] = replace(stop, digest=digest(text))
    (folder / "reading.json").write_text(pretty(reading), encoding="utf-8")
