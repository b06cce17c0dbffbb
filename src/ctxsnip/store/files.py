"""One JSON Lines file a conversation, readable by its owner only."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, FileIO
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ctxsnip.core.codec import loads
from ctxsnip.core.errors import StoreUnavailable
from ctxsnip.store.base import Conflict, Listing, Log, LogGone, Store, key_for
from ctxsnip.store.stamps import Stamp, stamp

SUFFIX = ".jsonl"
_BUFFER = 1 << 18


def _is_whole(line: bytes) -> bool:
    """A last line with no line end is torn, unless an editor has merely trimmed the end off."""
    if line.endswith(b"\n"):
        return True
    try:
        loads(line)
    except ValueError:
        return False
    return True


def _create(path: str, flags: int) -> int:
    flags |= os.O_CREAT
    # Another process that deletes a log may take a label's folder while it is still empty.
    for _ in range(3):
        with suppress(FileNotFoundError):
            return os.open(path, flags, 0o600)
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    return os.open(path, flags, 0o600)


class _Working(NamedTuple):
    folder: Path

    def __enter__(self) -> None: ...

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, OSError):
            raise StoreUnavailable(f"cannot use the log folder {self.folder}: {error.strerror}") from error


class FileStore(Store):
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self._adopted: dict[str, str] = {}
        self._working = _Working(self.folder)

    def where(self, key: str) -> str:
        return self._adopted.get(key) or f"{self.folder}{os.sep}{key}{SUFFIX}"

    def adopt(self, path: Path) -> str:
        """Return the key for a log in this folder, whatever its file has been renamed to."""
        key = key_for(path.stem)
        self._adopted[key] = str(path.absolute())
        return key

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # Imported here: it is slow to load, and readers take no lock.
        from filelock import lock_descriptor, unlock_descriptor

        descriptor = _create(f"{self.folder}{os.sep}.lock", os.O_RDWR)
        try:
            lock_descriptor(descriptor, poll_interval=0.001)
            yield
            unlock_descriptor(descriptor)
        finally:
            os.close(descriptor)

    def log(self, key: str) -> Log:
        return _FileLog(self, key)

    def read(self, key: str, start: int = 0) -> Iterator[bytes]:
        return self.log(key)._read(start)  # nobody will go on from here, so no line needs to be remembered

    def fetch(self, key: str, spans: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        return self.log(key).fetch(spans)

    def append(self, key: str, lines: list[bytes], expected: int, *, durable: bool = False) -> int:
        return self.log(key).append(lines, expected, durable=durable)

    def label(self, label: str, key: str) -> None:
        with self._working:
            (self.folder / ".index").mkdir(0o700, exist_ok=True)
            os.close(_create(str(self.folder / ".index" / label / key), os.O_WRONLY))

    def unlabel(self, label: str, key: str) -> None:
        # The folder stays until a log is deleted: another process may be about to put a label in it.
        with self._working:
            (self.folder / ".index" / label / key).unlink(missing_ok=True)

    def labelled(self, label: str) -> list[str]:
        with self._working, suppress(FileNotFoundError), os.scandir(self.folder / ".index" / label) as found:
            times = {}
            for entry in found:
                with suppress(FileNotFoundError):
                    times[entry.name] = entry.stat().st_mtime_ns
            return sorted(times, key=times.__getitem__, reverse=True)
        return []

    def listing(self) -> list[Listing]:
        logs = []
        with self._working, suppress(FileNotFoundError), os.scandir(self.folder) as found:
            for entry in found:
                with suppress(FileNotFoundError):
                    if entry.name.endswith(SUFFIX) and entry.is_file() and (status := entry.stat()).st_size:
                        logs.append(Listing(entry.name.removesuffix(SUFFIX), status.st_size, status.st_mtime))
        return sorted(logs, key=lambda log: -log.modified)

    def tail(self, key: str, size: int) -> list[bytes]:
        with self._working, open(self.where(key), "rb") as file:
            if (start := file.seek(0, os.SEEK_END) - size) > 0:
                file.seek(start - 1)
                file.readline()
            else:
                file.seek(0)
            return [line for line in file if _is_whole(line)]

    def delete(self, key: str) -> None:
        with self._working, self._locked():
            Path(self.where(key)).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                for label in (self.folder / ".index").iterdir():
                    with suppress(OSError):  # only an empty folder goes, also one that `unlabel` has left
                        (label / key).unlink(missing_ok=True)
                        label.rmdir()

    def tenants(self) -> list[str]:
        return sorted({log.parent.name for log in self.folder.glob(f"tenants/*/*{SUFFIX}")})

    def scoped(self, tenant: str) -> Store:
        return FileStore(self.folder / "tenants" / key_for(tenant))


class _FileLog(Log):
    """It looks for its last line in the very file that it then uses. A new file often gets the old one's inode."""

    _store: FileStore
    # The file as this writer left it. Nobody else has written to most logs, and a request waits to learn that.
    _left: Stamp | None = None

    def _check_in(self, file: FileIO) -> None:
        if self.last:
            file.seek(self.last.start)
            self._expect(file.read(len(self.last.opening)))

    def _open(self) -> FileIO | None:
        try:
            return FileIO(self._store.where(self._key))
        except FileNotFoundError:
            return None

    def _read(self, start: int) -> Iterator[bytes]:
        if self._left and self._left.size == start and stamp(self._store.where(self._key)) == self._left:
            return
        with self._store._working:
            if (file := self._open()) is None:
                if start:
                    raise LogGone(self._key)
                return
            with file:
                self._check_in(file)
                if (size := file.seek(0, os.SEEK_END)) < start:
                    raise LogGone(self._key)
                if size > start:
                    file.seek(start)
                    with BufferedReader(file, _BUFFER) as lines:
                        yield from takewhile(_is_whole, lines)

    def fetch(self, spans: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        with self._store._working:
            if (file := self._open()) is None:
                raise LogGone(self._key)
            with file:
                self._check_in(file)
                for start, end in spans:
                    file.seek(start)
                    yield file.read(end - start)

    def _append(self, lines: list[bytes], expected: int, durable: bool) -> int:
        store = self._store
        with store._working, FileIO(store.where(self._key), "r+", opener=_create) as file:
            with store._locked():
                self._check_in(file)
                gap = self._seek_end(file, expected)
                data = memoryview(b"".join([gap, *lines]))
                try:
                    while data:
                        data = data[file.write(data) :]
                except OSError:
                    file.truncate(expected)
                    raise
                self._left = stamp(file.fileno())
            if durable:
                os.fsync(file.fileno())
        return expected + len(gap)

    def _seek_end(self, file: FileIO, expected: int) -> bytes:
        """Stand at the expected end, past which only a torn line may lie. Return the line end that is missing there."""
        size = file.seek(0, os.SEEK_END)
        if size < expected:
            raise Conflict(self._key)
        if size > expected:
            if next(self._read(expected), None) is not None:
                raise Conflict(self._key)
            file.truncate(expected)
        file.seek(max(0, expected - 1))
        return b"" if file.read(1) in (b"", b"\n") else b"\n"
