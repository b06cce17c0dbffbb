"""Cut the noise out of the middle of a long agent conversation, with no summary."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctxsnip.core.errors import CtxsnipError, DamagedLog
    from ctxsnip.core.ids import short_id
    from ctxsnip.core.options import Options
    from ctxsnip.session.session import Session

__all__ = ["CtxsnipError", "DamagedLog", "Options", "Session", "short_id"]

# Loaded on first use, so that a command pays only for what it needs.
_HOMES = {
    "CtxsnipError": "core.errors",
    "DamagedLog": "core.errors",
    "Options": "core.options",
    "Session": "session.session",
    "short_id": "core.ids",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ctxsnip' has no attribute {name!r}")
    return getattr(import_module(f"ctxsnip.{_HOMES[name]}"), name)
