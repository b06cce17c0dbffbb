"""Say how to install a framework that an adapter needs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from types import TracebackType

from ctxsnip.core.errors import CtxsnipError


class MissingExtra(CtxsnipError, ImportError):
    """An adapter's framework is not installed, or is too old."""


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wrap an adapter's imports. The command names the framework itself, so it holds however ctxsnip was installed."""
    try:
        yield
    except ImportError as error:
        declared = (each.partition(";") for each in metadata.requires("ctxsnip") or ())
        wanted = [f'"{name.strip()}"' for name, _, marker in declared if f"extra == '{extra}'" in marker]
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = _without_traceback
        command = f"pip install {' '.join(wanted)}"
        raise MissingExtra(f"This adapter needs the `{extra}` extra ({error}). Run: {command}") from error


def _without_traceback(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """The error can still be caught. If it is not, the command is all that is printed."""
    if isinstance(error, MissingExtra):
        print(f"ctxsnip: {error}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, traceback)
