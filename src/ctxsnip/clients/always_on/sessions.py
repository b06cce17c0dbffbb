"""What the hooks note of each session: its window, its project and its process. Only a hook knows these."""

import contextlib
import json
import os
import re
import time
from pathlib import Path

from ctxsnip.clients import claude_window, flags
from ctxsnip.clients.always_on.record import replace_file
from ctxsnip.clients.claude_settings import Settings
from ctxsnip.clients.plan import Env, Start
from ctxsnip.core.windows import ByModel, Chosen

# A session that goes on after this long gets a new note with its next prompt.
_KEPT_SECONDS = 7 * 86_400


def note_of(folder: Path, session: str, kind: str = "windows") -> Path:
    return folder / kind / (re.sub(r"[^\w-]", "-", session)[:100] + ".json")


def write_notes(folder: Path, session: str, project: str, windows: ByModel) -> None:
    for kind, value in (("projects", project), ("windows", windows)):
        file, content = note_of(folder, session, kind), json.dumps(value).encode()
        if not file.exists():
            replace_file(file, content)
            for old in [each for each in file.parent.iterdir() if each.stat().st_mtime < time.time() - _KEPT_SECONDS]:
                old.unlink()
        elif file.read_bytes() == content:
            os.utime(file)
        else:
            replace_file(file, content)


def read_note(file: Path) -> ByModel:
    try:
        return {model: Chosen(*each) for model, each in json.loads(file.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def claude_windows(project: str, env: Env) -> ByModel:
    """Only Linux shows another process's command line as a file."""
    flag = None
    with contextlib.suppress(OSError, ValueError, KeyError):
        words = Path(f"/proc/{int(env['CLAUDE_PID'])}/cmdline").read_text(errors="replace").split("\0")
        flag = flags.last(words, claude_window.FLAG)
    return claude_window.windows(Settings(Start("claude", (), env, Path(project))), flag)


def project_of(folder: Path, client: str, session: str) -> str:
    """Codex runs no hook until the user has trusted it, but names the folder in the first line of a session's file."""
    with contextlib.suppress(OSError, ValueError):
        return str(json.loads(note_of(folder, session, "projects").read_bytes()))
    if client != "codex" or not re.fullmatch(r"[\w-]+", session):
        return ""
    for file in folder.parent.glob(f"sessions/*/*/*/rollout-*-{session}.jsonl"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError), file.open("rb") as lines:
            return str(json.loads(lines.readline())["payload"]["cwd"])
    return ""


def note_process(folder: Path, pid: int) -> None:
    file, born = folder / "open" / str(pid), _birth(pid)
    if pid > 1 and born is not None and not (file.exists() and file.read_text() == born):
        replace_file(file, born.encode())
        still_open(folder)


def still_open(folder: Path) -> int:
    """Count the clients that have used the proxy and are still running, and forget the others."""
    count = 0
    for file in folder.glob("open/[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            if file.read_text() == _birth(int(file.name)):
                count += 1
            else:
                file.unlink()
    return count


def forget_open(folder: Path) -> None:
    for file in folder.glob("open/*"):
        file.unlink(missing_ok=True)


def _birth(pid: int) -> str | None:
    """Return None if no such process of ours runs. On Linux, return what tells it from a later one with that id."""
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError):
        return None
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return ""
    return None if state == "Z" else fields[18]
