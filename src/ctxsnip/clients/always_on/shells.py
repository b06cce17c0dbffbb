"""Keeping Claude Code's key from an upstream that its shell did not mean it for.

The hook checks before each prompt. The proxy checks too, since `--bare`, `--safe-mode` and `disableAllHooks` run none.
"""

import contextlib
import os
import re
import sys
from pathlib import Path

from ctxsnip.clients.always_on import sessions
from ctxsnip.clients.always_on.record import Installed
from ctxsnip.core.errors import CtxsnipError

ADVICE = (
    "To go by this shell, start with `ctxsnip run -- claude`. To choose for every session, run "
    "`ctxsnip enable claude --upstream URL`."
)


def danger(record: Installed) -> str:
    return f"your key would go to {record.upstream}, which is not ANTHROPIC_BASE_URL in this shell."


def check(record: Installed, pid: str) -> None:
    if (wanted := _first_base_url(pid)) is not None and not record.is_meant_by(wanted):
        raise CtxsnipError(f"This prompt and {danger(record)} {ADVICE}")


def check_caller(folder: Path, theirs: int, ours: int) -> None:
    """Check the Claude Code that has a connection between these two ports, and note that it is open."""
    with contextlib.suppress(OSError):
        if (record := Installed.in_use(folder)) and (pid := _process_at(theirs, ours)):
            check(record, pid)
            sessions.note_process(folder, int(pid))


def _first_base_url(pid: str) -> str | None:
    """Return the base URL that Claude Code was started with, or None if that cannot be seen.

    A hook inherits only what the settings made of it.
    """
    if not pid.isdigit():
        return None
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            variables = Path(f"/proc/{pid}/environ").read_bytes()
        else:
            variables = _output_of("ps", "-Eww", "-o", "command=", "-p", pid)
        if found := re.search(rb"(?:^|[\0 ])ANTHROPIC_BASE_URL=([^\0\s]*)", variables):
            return found[1].decode(errors="replace")
        if re.search(rb"(?:^|[\0 ])PATH=", variables):
            return ""
    return None


def _process_at(theirs: int, ours: int) -> str | None:
    if sys.platform == "linux":
        tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
        # A line has the two ends, six more fields, and then the number of the socket.
        numbers = re.findall(rf":{theirs:04X} \w+:{ours:04X}(?: +\S+){{6}} +([1-9]\d*)", tables)
        sockets = {f"socket:[{number}]" for number in numbers}
        newest_first = sorted(filter(str.isdigit, os.listdir("/proc")), key=int, reverse=True)
        return next((pid for pid in newest_first if not sockets.isdisjoint(_open_in(pid))), None)
    pids = _output_of("lsof", "-nPt", f"-iTCP@127.0.0.1:{theirs}").decode().split()
    return next((pid for pid in pids if pid != str(os.getpid())), None)


def _open_in(pid: str) -> list[str]:
    names = []
    with contextlib.suppress(OSError):  # another user's process, or one that has ended
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                names.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return names


def _output_of(*command: str) -> bytes:
    import subprocess

    return subprocess.run(command, capture_output=True).stdout
