"""The windows in this user's own settings, for a proxy that outlives any one start of a client."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from ctxsnip.clients import claude_settings, claude_window, codex
from ctxsnip.clients.always_on import sessions
from ctxsnip.clients.always_on.record import CLIENTS, folder_of
from ctxsnip.clients.plan import Env, Start, Untouched
from ctxsnip.core.windows import ByModel
from ctxsnip.store.stamps import Stamp, stamp

# Of the proxy's own environment, only these say anything about a client that was started elsewhere.
_PLACES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME")


class OwnWindows:
    """A `FindWindows`. A file is read again when it has changed."""

    def __init__(self, env: Env, always_on: Path | None = None) -> None:
        """`always_on` is the folder that this proxy's hooks write their notes in."""
        self._env = {name: env[name] for name in _PLACES if name in env}
        self._notes = {client: always_on or folder_of(client, env) for client in CLIENTS}
        self._files = {
            "claude": (claude_settings.config_folder(env) / "settings.json", self._claude),
            "codex": (codex.home(env) / "config.toml", self._codex),
        }

    def __call__(self, client: str, session: str) -> ByModel:
        if client in self._notes and (version := stamp(note := sessions.note_of(self._notes[client], session))):
            return _read(sessions.read_note, note, version)
        if client not in self._files:
            return {}
        file, read = self._files[client]
        return _read(read, file, stamp(file))

    def _claude(self, file: Path) -> ByModel:
        start = Start("claude", ["--setting-sources=user"], self._env, file.parent)
        return claude_window.windows(claude_settings.Settings(start))

    def _codex(self, file: Path) -> ByModel:
        try:
            return codex.windows(list(codex.layers_of(Start("codex", (), self._env, file.parent))))
        except Untouched:
            return {}


@lru_cache(maxsize=256)
def _read(read: Callable[[Path], ByModel], file: Path, _stamp: Stamp | None) -> ByModel:
    return read(file)
