"""Find recorded conversations, play them on all cores, and add up."""

import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from ctxsnip import prices
from ctxsnip.core.codec import Json
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.replay.player import Assumed, Figures, Played, play
from ctxsnip.transcripts.lines import NoConversation, NotATranscript
from ctxsnip.transcripts.opening import is_transcript
from ctxsnip.transcripts.places import claude_code_folder, codex_folder

_SUFFIXES = (".jsonl", ".json", ".jsonl.xz", ".json.xz")
_XZ_RATIO = 8


class Found(Struct, frozen=True):
    path: Path
    # A guess at the work that it is, in bytes.
    weight: int
    # It was asked for by name, and not met in a folder.
    named: bool


class Unreadable(Struct, frozen=True):
    path: str
    cause: str


class Replay(Struct):
    # The dearest first.
    played: list[Played]
    unreadable: list[Unreadable]

    @property
    def total(self) -> Figures:
        names = Figures.__struct_fields__
        return Figures(**{name: sum(getattr(each.figures, name) for each in self.played) for name in names})

    def as_json(self) -> Json:
        rows = [{**msgspec.structs.asdict(each), **_as_json(each.figures)} for each in self.played]
        return {
            "estimate": True,
            "conversations": len(self.played),
            **_as_json(self.total),
            "unreadable": msgspec.to_builtins(self.unreadable),
            "by_conversation": [{name: value for name, value in row.items() if name != "figures"} for row in rows],
        }


def _as_json(figures: Figures) -> Json:
    plain = figures.plain_cost - figures.plain_recall_cost
    values = msgspec.structs.asdict(figures) | {
        "saved_by_cuts": figures.saved_by_cuts,
        "bill": figures.cost / figures.plain_cost if figures.plain_cost else None,
        "bill_without_recalls": (figures.cost - figures.recall_cost) / plain if plain else None,
        "tokens": figures.prompt_tokens / figures.plain_prompt_tokens if figures.plain_prompt_tokens else None,
        "recall_pct": 100 * figures.recalls / figures.requests if figures.requests else None,
    }
    return {name: round(value, 4) if isinstance(value, float) else value for name, value in values.items()}


def own_folders() -> list[Path]:
    return [claude_code_folder(), codex_folder()]


def find(paths: Iterable[Path], days: float | None = None) -> list[Found]:
    """Return the files among and under these paths, the largest first, so that no core is left with a long one."""
    since = time.time() - days * 86_400 if days else float("-inf")
    found: dict[str, Found] = {}
    for path in paths:
        is_folder = path.is_dir()
        files = (Path(root, name) for root, _, names in os.walk(path) for name in names if name.endswith(_SUFFIXES))
        for file in files if is_folder else [path]:
            size, changed = 0, since
            with suppress(OSError):  # reading it will say why
                size, changed = (status := file.stat()).st_size, status.st_mtime
            if changed >= since:
                weight = size * (_XZ_RATIO if file.suffix == ".xz" else 1)
                found.setdefault(os.path.realpath(file), Found(file, weight, named=not is_folder))
    return sorted(found.values(), key=lambda each: (-each.weight, each.path))


def replay(
    files: Sequence[Found], assumed: Assumed, jobs: int | None = None, done: Callable[[Found], object] = id
) -> Replay:
    """`done` is told of each file when it has been played."""
    prices.warm_up()
    report = Replay([], [])
    for file, outcome in _outcomes(files, assumed, min(jobs or _cores(), len(files))):
        if isinstance(outcome, Unreadable):
            report.unreadable.append(outcome)
        elif outcome:
            report.played.append(outcome)
        done(file)
    report.played.sort(key=lambda each: (-each.figures.plain_cost, each.path))
    report.unreadable.sort(key=lambda each: each.path)
    return report


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _outcomes(
    files: Sequence[Found], assumed: Assumed, jobs: int
) -> Iterator[tuple[Found, Played | Unreadable | None]]:
    if jobs <= 1:
        yield from ((file, _outcome(file, assumed)) for file in files)
        return
    # Ctrl-C reaches the workers too, and should end them without a traceback each.
    pool = ProcessPoolExecutor(jobs, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL))
    try:
        futures = {pool.submit(_outcome, file, assumed): file for file in files}
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    except BrokenExecutor as error:
        raise CtxsnipError("A worker was killed, perhaps for lack of memory. Try --jobs 1.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _outcome(file: Found, assumed: Assumed) -> Played | Unreadable | None:
    """Clients' folders also hold settings, and sessions in which nothing was said: those are passed over."""
    try:
        played = play(file.path, assumed)
    except CtxsnipError as error:
        beside = isinstance(error, NotATranscript) and ".jsonl" not in file.path.name
        if not file.named and (beside or isinstance(error, NoConversation)):
            return None
        return Unreadable(str(file.path), str(error).removeprefix(f"{file.path}: "))
    except Exception as error:  # one strange file among thousands must not cost the whole report
        return Unreadable(str(file.path), f"Playing it failed, which is a fault in ctxsnip: {error!r}.")
    if played.figures.requests:
        return played
    if not file.named:
        return None
    own = "It is one of ctxsnip's own logs: `ctxsnip stats` has its saving."
    return Unreadable(str(file.path), "It holds no response with usage." if is_transcript(file.path) else own)
