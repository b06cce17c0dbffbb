"""Turning it off. This also runs after an uninstall, with whichever Python is left, so it needs no compiled package."""

import contextlib
import os
import shutil
import signal
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

from ctxsnip.clients.always_on import control, sessions
from ctxsnip.clients.always_on.edits import FileChange, SettingEdit
from ctxsnip.clients.always_on.record import DISABLED, Installed

_LAST_REQUESTS_SECONDS = 5
# All that any version puts in its folder. The user may keep other things there, such as the logs.
_OURS = (
    "start.sh", "headers.sh", "copies", "plugin", "plugin-secret", "routes", "open", "windows", "projects", "gone",
    "told", "news", "proxy.log", "proxy.pid", "proxies.pid", "running.json", "wanted.json", "supervisor.lock",
    "running.lock", DISABLED,
)  # fmt: skip
IGNORE_ALL = b"*\n"


def revert(folder: Path, *, for_new_sessions: bool = False) -> list[str]:
    """Take back what is still as we left it, and say what was done. Hold `switching`.

    `for_new_sessions` leaves in place what open sessions depend on, and that is all that the record then lists.
    """
    lines: list[str] = []
    if not (record := Installed.in_use(folder)):
        return lines
    left = []
    for edit in reversed([SettingEdit.from_json(saved) for saved in record.edits]):
        missing = edit.missing()
        held = [each for each in _depended_on(edit) if each not in missing] if for_new_sessions else []
        if held:
            left.append(replace(edit, changes=held))
            left[-1].apply(edit)
        else:
            edit.revert()
        done = len(edit.changes) - len(missing) - len(held)
        later = f" The other {len(held)} follow when the open sessions have ended." if held else ""
        lines += [f"Reverted {done} of {len(edit.changes)} changes in {edit.file}.{later}"]
        lines += [f"  {change.name} has been changed since, and is left as it is." for change in missing]
    remove([*record.files, *record.login_files], record.folders)
    record._replace(edits=[asdict(edit) for edit in left], files=[], login_files=[]).save(folder, DISABLED)
    return lines


def _depended_on(edit: SettingEdit) -> list[FileChange]:
    """Claude Code reads its settings again when they change.

    An open session would start to ask about our tools. It keeps a variable that is removed, but follows one that gets
    its earlier value back: then its history would go to the provider without the cuts.
    """
    if any(change.path[0] == "env" and change.before for change in edit.changes):
        return edit.changes
    return [change for change in edit.changes if change.path[0] == "permissions"]


def stop(folder: Path, port: int) -> None:
    """End the proxy, now that no session needs it. Responses that are under way are still delivered."""
    sessions.forget_open(folder)
    deadline = time.monotonic() + control.PATIENCE
    # A supervisor sees that by itself, and deletes the folder last.
    while control.is_supervised(folder) and time.monotonic() < deadline:
        if not control.is_taken(port):
            deadline = min(deadline, time.monotonic() + _LAST_REQUESTS_SECONDS)
        time.sleep(0.02)
    if control.is_supervised(folder) or not folder.exists():
        return
    # The id comes from the live proxy: one from a file alone may be another program's after a reboot.
    if report := control.health(folder, port):
        with contextlib.suppress(ProcessLookupError):
            os.kill(report["pid"], signal.SIGTERM)
        while control.is_taken(port) and time.monotonic() < deadline:
            time.sleep(0.02)
    clear(folder)


def abandon(folder: Path) -> None:
    """After an `enable` that failed. A supervisor that it has started tidies up by itself."""
    revert(folder, for_new_sessions=control.is_supervised(folder) and sessions.still_open(folder) > 0)
    if not control.is_supervised(folder):
        clear(folder)


def clear(folder: Path) -> None:
    """Delete what is ours in our folder, and the folder if that was all."""
    for name in _OURS:
        with contextlib.suppress(OSError):
            remove([str(folder / name)])
    with contextlib.suppress(OSError):
        if os.listdir(folder) == [".gitignore"] and (folder / ".gitignore").read_bytes() == IGNORE_ALL:
            (folder / ".gitignore").unlink()
        folder.rmdir()


def remove(files: Iterable[str], folders: Iterable[str] = ()) -> None:
    """Delete our own files, and the folders that were made for them if they hold nothing else."""
    for file in map(Path, files):
        if file.is_dir() and not file.is_symlink():
            shutil.rmtree(file)
        else:
            file.unlink(missing_ok=True)
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
