"""From what a user writes to a store."""

import os
from pathlib import Path

from ctxsnip.store.base import Store
from ctxsnip.store.files import FileStore
from ctxsnip.store.memory import MemoryStore

StoreSpec = Store | str | os.PathLike[str] | None


def home() -> Path:
    """Return the folder that holds all of ctxsnip's state."""
    if chosen := os.environ.get("CTXSNIP_HOME"):
        return Path(chosen).expanduser()
    from platformdirs import user_state_path

    return user_state_path("ctxsnip", appauthor=False)


def open_store(spec: StoreSpec = None) -> Store:
    """Take a store, a folder, ":memory:", or None for the user's own folder."""
    if isinstance(spec, Store):
        return spec
    if spec == ":memory:":
        return MemoryStore()
    return FileStore(spec or home() / "logs")
