"""Each session's window, noted by its hook for the proxy. Only the hook knows its project, shell and flags."""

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


def note_of(folder: Path, session: str) -> Path:
    return folder / "windows" / (re.sub(r"[^\w-]", "-", session)[:100] + ".json")


def write_note(folder: Path, event: bytes, env: Env) -> None:
    """`event` is what Claude Code gives a hook. No failure here may hold a prompt up."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        file = note_of(folder, json.loads(event)["session_id"])
        settings = Settings(Start("claude", (), env, Path(env.get("CLAUDE_PROJECT_DIR") or Path.cwd())))
        content = json.dumps(claude_window.windows(settings, _flag(env))).encode()
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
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


def _flag(env: Env) -> str | None:
    """Only Linux shows another process's command line as a file."""
    try:
        words = Path(f"/proc/{int(env['CLAUDE_PID'])}/cmdline").read_text(errors="replace").split("\0")
    except (OSError, ValueError, KeyError):
        return None
    return flags.last(words, claude_window.FLAG)
