"""Runs the caller's `summarise`, in the background where a request need not wait for it."""

import threading
from collections.abc import Callable

from ctxsnip.engine.summaries import Job

# From a stretch of conversation, written out as text, to its summary.
Summarise = Callable[[str], str]


class BackgroundSummariser:
    def __init__(self, summarise: Summarise, warn: Callable[[str], object]) -> None:
        self._summarise, self._warn = summarise, warn
        self._thread: threading.Thread | None = None
        self._ready: tuple[Job, str] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive()) or self._ready is not None

    def start(self, job: Job) -> None:
        def work() -> None:
            summary = self.write(job)
            self._ready = (job, summary) if summary else None

        # A daemon, so that a summary nobody needs never holds up the program's exit.
        self._thread = threading.Thread(target=work, name="ctxsnip-summary", daemon=True)
        self._thread.start()

    def take(self) -> tuple[Job, str] | None:
        if (ready := self._ready) is not None:
            self._ready = None
        return ready

    def write(self, job: Job) -> str:
        try:
            return self._summarise(job.text).strip()
        except Exception as error:  # the caller's code, and a provider behind it
            self._warn(f"A summary failed ({type(error).__name__}). Nothing was lost.")
            return ""
