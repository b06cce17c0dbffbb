"""Runs the caller's `summarise`, in the background where a request need not wait for it.

What was started, what is ready and what failed is in the log, so that whoever opens it next neither pays for the same
summary again nor waits on a summariser that does not work.
"""

import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from functools import cache
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ctxsnip.core.entries import Summary, envelope
from ctxsnip.core.facts import estimate_tokens
from ctxsnip.engine.ladder import Job
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.decision import Summaries

if TYPE_CHECKING:
    import asyncio

# From a stretch of conversation, written out as text, to its summary.
Summarise = Callable[[str], str | Awaitable[str]]

# The longest that a request waits for a summary. One in the background may take ten times as long.
TIMEOUT_SECONDS = 60.0
# After a failure none is asked for during this many responses, twice as many after each further one.
_PATIENCE = 16
# The most of the window that a summary may take.
_LONGEST = 0.25


class _UselessError(Exception):
    """Says what was wrong with a summary, and quotes nothing."""


class Summariser:
    def __init__(
        self,
        summarise: Summarise,
        warn: Callable[[str], object],
        note: Callable[[Summary], None],
        clock: Callable[[], float],
    ) -> None:
        self._summarise, self._warn, self._note, self._clock = summarise, warn, note, clock

    def offer(self, situation: Situation, written: Mapping[str, str]) -> Summaries | None:
        """Return None while the summariser is left alone after a failure."""
        last = next(reversed(_own(situation)), None)
        if last is None:
            return Summaries(written=written)
        waiting = situation.tree.answered < last.until
        if last.state == "failed" and waiting:
            return None
        if last.state == "ready" and last.text and all(_is_open(situation, uuid) for uuid in last.uuids):
            return Summaries(True, (Job("", last.uuids, last.notes), last.text), written)
        return Summaries(waiting, written=written)

    def start(self, situation: Situation, job: Job) -> None:
        started = self._entry(situation, job)
        self._note(started)
        most = _most(situation, job)

        def prepare() -> None:
            if text := self._finish(started, job, most, 10 * TIMEOUT_SECONDS):
                self._note(replace(started, state="ready", until=0, text=text))

        _in_a_thread(prepare)

    def write(self, situation: Situation, job: Job) -> str:
        """Summarise now. A failure gives an empty text."""
        entry = self._entry(situation, job)
        text = self._finish(entry, job, _most(situation, job), TIMEOUT_SECONDS)
        if text and _failures(situation):
            self._note(replace(entry, state="ready", until=0, uuids=(), notes=()))
        return text

    def _entry(self, situation: Situation, job: Job) -> Summary:
        until = situation.tree.answered + _PATIENCE * 2 ** _failures(situation)
        made = envelope("summary", situation.branch.tip, self._clock())
        return Summary(**made, state="started", until=until, uuids=job.uuids, notes=job.notes)

    def _finish(self, started: Summary, job: Job, most: float, seconds: float) -> str:
        try:
            text = _in_a_thread(lambda: _resolved(self._summarise(job.text))).result(seconds)
            if not isinstance(text, str) or not text.strip():
                raise _UselessError("it returned no text")
            if estimate_tokens(text) >= most:
                raise _UselessError("its summary was too long to make room")
            return text.strip()
        except TimeoutError:
            why = "it did not answer in time"
        except Exception as error:  # the caller's code, and a provider behind it
            why = str(error) if isinstance(error, _UselessError) else f"it raised {type(error).__name__}"
        self._warn(f"`summarise` failed: {why}. Nothing was lost, and for a while room is made without it.")
        self._note(replace(started, state="failed", uuids=(), notes=()))
        return ""


def _own(situation: Situation) -> list[Summary]:
    """Return those of this branch. A headless session has only one, and may have let go of where they were made."""
    tree = situation.tree
    return [each for each in tree.summaries if not tree.whole or each.parent_uuid in situation.branch.by_uuid]


def _failures(situation: Situation) -> int:
    count = 0
    for each in _own(situation):
        count = 0 if each.state == "ready" else count + (each.state == "failed")
    return count


def _is_open(situation: Situation, uuid: str) -> bool:
    """Whether a summary could still stand for this message: none does yet, and the user has not claimed it."""
    view = situation.view
    cut = situation.tree.edits.get(view.removed.get(uuid, ""))
    taken = uuid in view.summarised or (cut is not None and cut.snip_metadata.trigger == "collapse")
    return uuid in situation.branch.by_uuid and not (taken or uuid in view.pinned or uuid in view.restored)


def _most(situation: Situation, job: Job) -> float:
    return min(estimate_tokens(job.text), _LONGEST * situation.window / situation.scale)


def _in_a_thread(work: Callable[[], Any]) -> "Future[Any]":
    """The thread is a daemon, so that a summary nobody needs never holds up the program's exit."""
    result: Future[Any] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], name="ctxsnip-summary", daemon=True).start()
    return result


def _resolved(outcome: object) -> object:
    async def awaited(pending: Awaitable[object]) -> object:
        return await pending

    if not inspect.isawaitable(outcome):
        return outcome
    import asyncio  # here, since it would be a tenth of each command's start

    return asyncio.run_coroutine_threadsafe(awaited(outcome), _loop()).result()


@cache
def _loop() -> "asyncio.AbstractEventLoop":
    """The caller's loop may be the one that waits for us. This one lasts, as an async client's connections need."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="ctxsnip-summary-loop", daemon=True).start()
    return loop
