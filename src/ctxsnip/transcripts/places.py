"""Where each client keeps its transcripts, where a new one goes, and the command that resumes it."""

import glob
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from pathlib import Path
from uuid import uuid4

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.transcripts.model import Format

_EXISTS = "{} exists already, and is left as it is. Choose another place."
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")


def claude_code_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "projects"


def codex_folder() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex") / "sessions"


def opencode_database(env: Mapping[str, str]) -> str:
    """Return the address at which SQLite opens it for reading only."""
    data = Path(env.get("XDG_DATA_HOME") or Path.home() / ".local/share", "opencode")
    return f"{(data / (env.get('OPENCODE_DB') or 'opencode.db')).absolute().as_uri()}?mode=ro"


def codex_rollout(thread_id: str, near: Path) -> Path | None:
    """Find a thread's rollout in the same Codex home as another, or beside it."""
    near = near.absolute()
    home = next((each.parent for each in near.parents if each.name in ("sessions", "archived_sessions")), None)
    name = f"rollout-*{glob.escape(Path(thread_id).name)}.jsonl*"
    return next(chain(near.parent.glob(name), home.glob(f"*sessions/**/{name}") if home else ()), None)


@dataclass(frozen=True)
class Place:
    path: Path
    session_id: str
    resume: str  # a shell command; empty for a request body


def folder_for(cwd: str) -> Path:
    return Path(cwd) if cwd and Path(cwd).is_dir() else Path.cwd()


def place_to_import(session_id: str, cwd: str, wanted: Path | str | None) -> Place:
    """OpenCode keeps its sessions in a database, and takes a file from anywhere."""
    body = place_for("body", None, cwd, wanted, 0)
    commands = [*_going_to(folder_for(cwd)), ["opencode", "import", str(body.path)], ["opencode", "-s", session_id]]
    return Place(body.path, session_id, " && ".join(map(shlex.join, commands)))


def _going_to(folder: Path) -> list[list[str]]:
    return [] if folder == Path.cwd() else [["cd", str(folder)]]


def place_for(format: Format, source: Path | None, cwd: str, wanted: Path | str | None, now: float) -> Place:
    """Choose the new file: the one `wanted`, a new name in that folder, or else where the client will find it."""
    output = Path(os.path.expanduser(wanted)) if wanted else None
    is_folder = output is not None and (output.is_dir() or str(wanted).endswith(("/", os.sep)))
    named = _UUID.search(output.stem) if output and not is_folder else None
    session_id = named.group() if named else str(uuid4())
    source = source.absolute() if source else None
    commands = _going_to(folder := folder_for(cwd))
    if format == "claude-code":
        found = _claude_code_project(source, folder) / f"{session_id}.jsonl"
        resume = ["claude", "--resume", session_id]
    elif format == "codex":
        day = datetime.fromtimestamp(now)
        root = source.parents[3] if source and source.match("sessions/*/*/*/*") else codex_folder()
        found = root / f"{day:%Y/%m/%d}" / f"rollout-{day:%Y-%m-%dT%H-%M-%S}-{session_id}.jsonl"
        resume = ["codex", "resume", session_id]
    else:
        stem = source.name.partition(".json")[0] if source else "conversation"
        found = Path.cwd() / f"{stem}.snipped-{session_id[:8]}.json"
        resume = []
    path = (found if output is None else output / found.name if is_folder else output).absolute()
    if path != found:
        commands[:0] = [["mkdir", "-p", str(found.parent)], ["cp", "-n", str(path), str(found)]]
    return Place(path, session_id, " && ".join(map(shlex.join, [*commands, resume])) if resume else "")


def _claude_code_project(source: Path | None, folder: Path) -> Path:
    name = re.sub(r"[^A-Za-z0-9]", "-", str(folder))
    # Beside the original, if that is where the client looks: it may have been started with another home.
    for parent in source.parents if source else ():
        # The client cuts a very long name short, and ends it with a hash.
        if parent.parent.name == "projects" and parent.name[:200] == name[:200]:
            return parent
    return claude_code_folder() / name


def must_be_new(path: Path) -> None:
    if os.path.lexists(path):
        raise CtxsnipError(_EXISTS.format(path))


def write_new(path: Path, lines: Iterable[bytes]) -> None:
    """Write a private file whole or not at all, and never over another."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with open(path, "xb", buffering=1 << 18, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            try:
                file.writelines(lines)
                file.flush()
            except BaseException:
                path.unlink()
                raise
    except FileExistsError as error:
        raise CtxsnipError(_EXISTS.format(error.filename)) from error
    except OSError as error:
        raise CtxsnipError(f"Cannot write {path}: {error.strerror}. Choose another place with -o.") from error
