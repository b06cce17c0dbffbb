"""From what a user writes to a store."""

import os
import re
from pathlib import Path

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import BadSetting
from ctxsnip.store.base import Store
from ctxsnip.store.files import FileStore
from ctxsnip.store.memory import MemoryStore

StoreSpec = Store | str | os.PathLike[str] | None

# SQLAlchemy's URLs name a driver too.
_POSTGRES = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?://(.*?)\s*", re.IGNORECASE | re.DOTALL)
# Taken for a folder, an address would put its password into a file name and into messages.
_ADDRESS = re.compile(r"\s*\w[\w+:]+:/|(.*\s)?(host|dbname|password)=")


def home() -> Path:
    """Return the folder that holds all of ctxsnip's state."""
    if chosen := os.environ.get("CTXSNIP_HOME"):
        return Path(chosen).expanduser()
    from platformdirs import user_state_path

    return user_state_path("ctxsnip", appauthor=False)


def open_store(spec: StoreSpec = None) -> Store:
    """Take a store, a folder, a postgresql:// URL, ":memory:", or None for the user's own folder."""
    if isinstance(spec, Store):
        return spec
    if not isinstance(spec, str | os.PathLike | None):
        raise BadSetting(("store",), f"must be a folder, a URL or a `Store`, not {type(spec).__name__}.")
    if spec == ":memory:":
        return MemoryStore()
    if isinstance(spec, str) and (url := _POSTGRES.fullmatch(spec)):
        return _postgres(f"postgresql://{url[1]}")
    if spec and _ADDRESS.match(os.fspath(spec)):
        raise CtxsnipError("A store is a folder, or a URL (as a string) that begins with postgresql://.")
    return FileStore(spec or home() / "logs")


def _postgres(url: str) -> Store:
    try:
        from ctxsnip.store.postgres import connect
    except ImportError as error:
        raise CtxsnipError("A PostgreSQL store needs its driver: pip install 'ctxsnip[postgres]'") from error
    return connect(url)
