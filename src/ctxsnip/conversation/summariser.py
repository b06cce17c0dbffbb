"""Runs the caller's `summarise`, in the background where a request need not wait for it."""

import threading
from collections.abc import Callable, Mapping

from ctxsnip.engine.ladder import Job
from ctxsnip.policy.planner import Decision, Summaries

# From a stretch of conversation, written out as text, to its summary.
Summarise = Callable[[str], str]


class Summariser:
    def __init__(self, summarise: Summarise, warn: Callable[[str], object]) -> None:
        self._summarise, self._warn = summarise, warn
        self._thread: threading.Thread | None = None
        self._ready: tuple[Job, str] | None = None

    def offer(self, written: Mapping[str, str]) -> Summaries:
        writing = bool(self._thread and self._thread.is_alive())
        return Summaries(writing or self._ready is not None, self._ready, written)

    def follow(self, made: Decision) -> None:
        if made.spent:
            self._ready = None
        if made.start:
            # A daemon, so that a summary nobody needs never holds up the program's exit.
            self._thread = threading.Thread(
                target=self._prepare, args=[made.start], name="ctxsnip-summary", daemon=True
            )
            self._thread.start()

    def _prepare(self, job: Job) -> None:
        summary = self.write(job)
        self._ready = (job, summary) if summary else None

    def write(self, job: Job) -> str:
        """Summarise now. A failure gives an empty text."""
        try:
            return self._summarise(job.text).strip()
        except Exception as error:  # the caller's code, and a provider behind it
            self._warn(f"A summary failed ({type(error).__name__}). Nothing was lost.")
            return ""
