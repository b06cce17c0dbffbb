"""The settings as they are just now. A running proxy asks before each request."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import Options
from ctxsnip.settings import files
from ctxsnip.settings.layers import AT_START, Layer, added_up, options_in
from ctxsnip.store.stamps import Stamp, stamp

_MOST_PROJECTS = 256


class _Known(NamedTuple):
    # The user's file, and then where the project's may be.
    paths: list[str]
    stamps: list[Stamp | None]
    layers: list[Layer]
    values: dict[str, Any]
    options: Options


class Settings:
    def __init__(self, given: Sequence[Layer], env: Mapping[str, str]) -> None:
        """`given` are the flags and variables. A bad file raises CtxsnipError, until there is someone to `warn`."""
        self.given, self.user_file = list(given), str(files.user_file(env))
        self.warn: Callable[[str], object] | None = None
        self._lock = threading.Lock()
        self._known: dict[str, _Known] = {}
        # By path: what the file said when it could last be read.
        self._read: dict[str, Layer] = {}

    def options(self, project: str = "") -> Options:
        """Return the very same object for as long as nothing has changed."""
        return self._current(project).options

    def values(self, project: str = "") -> dict[str, Any]:
        return self._current(project).values

    def layers(self, project: str = "") -> list[Layer]:
        return self._current(project).layers

    def project_file(self, project: str) -> str | None:
        known = self._current(project)
        return next((path for path, found in zip(known.paths[1:], known.stamps[1:], strict=True) if found), None)

    def _current(self, project: str) -> _Known:
        known = self._known.get(project)
        paths = known.paths if known else [self.user_file, *files.project_files(project)]
        stamps = list(map(stamp, paths))
        if known and stamps == known.stamps:
            return known
        with self._lock:
            if known is None and len(self._known) >= _MOST_PROJECTS:
                del self._known[next(iter(self._known))]
            known = self._known[project] = self._load(paths, stamps, self._known.get(project))
            return known

    def _load(self, paths: list[str], stamps: list[Stamp | None], before: _Known | None) -> _Known:
        present = [path for path, found in zip(paths, stamps, strict=True) if found]
        chosen = [path for path in present if path != self.user_file][:1] + (paths[:1] if stamps[0] else [])
        layers = [*self.given, *filter(None, map(self._layer, chosen))]
        values = added_up([layer.values for layer in layers])
        options = options_in(values)
        for name in AT_START if before else ():
            if self.warn and before and values.get(name) != before.values.get(name):
                self.warn(f"`{name}` has changed in {self.user_file}. That takes effect when ctxsnip next starts.")
        return _Known(
            paths, stamps, layers, values, before.options if before and before.options == options else options
        )

    def _layer(self, path: str) -> Layer | None:
        try:
            self._read[path] = files.read(path, of_project=path != self.user_file)
        except CtxsnipError as error:
            if self.warn is None:
                raise
            meanwhile = "what it said before holds" if path in self._read else "the file is ignored"
            self.warn(f"{error} Until that is mended, {meanwhile}.")
        return self._read.get(path)
