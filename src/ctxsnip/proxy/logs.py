"""What a serving proxy writes to standard error."""

import logging
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import to_builtins

from ctxsnip.core.codec import dumps
from ctxsnip.core.entries import timestamp
from ctxsnip.proxy.visit import Visit


class Log:
    """Prints nothing, for a proxy inside another program."""

    def __init__(self, on_warning: Callable[[str], object] = lambda _: None) -> None:
        self._on_warning = on_warning

    def say(self, level: str, text: str, **fields: Any) -> None:
        """The fields are for machines: the text must do without them."""
        if level != "info":
            self._on_warning(text)

    def visit(self, visit: Visit) -> None:
        pass


class TextLog(Log):
    def say(self, level: str, text: str, **fields: Any) -> None:
        _write(text if level == "info" else f"ctxsnip: {text}")


class JsonLog(Log):
    def say(self, level: str, text: str, **fields: Any) -> None:
        _write(dumps({"time": timestamp(time.time()), "level": level, "message": text, **fields}).decode())

    def visit(self, visit: Visit) -> None:
        if visit.route not in ("health", "metrics") or visit.status != 200:
            self.say("info", "request", **to_builtins(visit))


def _write(line: str) -> None:
    with suppress(OSError):  # a full disk or a closed pipe must not fail the request
        sys.stderr.write(f"{line}\n")


class Libraries(logging.Handler):
    """Passes on where a library failed, but not its words: aiohttp quotes malformed headers, keys and all."""

    def __init__(self, log: Log) -> None:
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        kind, _, trace = record.exc_info or (None, None, None)
        frames = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in traceback.walk_tb(trace)]
        where = frames[-1] if frames else f"{record.module}:{record.lineno}"
        text = f"{record.name} reports {kind.__name__ if kind else 'a problem'} at {where}."
        self._log.say(record.levelname.lower(), text, frames=frames)
