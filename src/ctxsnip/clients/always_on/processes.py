"""What the system shows of other processes: /proc on Linux, else ps and lsof. What it does not show is empty."""

import contextlib
import os
import re
import sys
from pathlib import Path

# lsof can wait for ever on a lost network drive, and a request waits with it.
_PATIENCE_SECONDS = 10


def first_variables(pid: str) -> dict[str, str]:
    """Return the environment that a process was started with."""
    pairs = []
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            pairs = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
        else:  # the variables follow the arguments, which may read like one
            both, arguments = (_output_of("ps", flags, "-o", "command=", "-p", pid) for flags in ("-Eww", "-ww"))
            pairs = re.split(r" (?=[^\s=]+=)", both.removeprefix(arguments))
    found = dict(pair.partition("=")[::2] for pair in pairs)
    return found if "PATH" in found else {}  # a program may have written its title over them


def parent(pid: str) -> str:
    with contextlib.suppress(OSError, IndexError):
        if sys.platform == "linux":
            return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[1]
        return _output_of("ps", "-o", "ppid=", "-p", pid)
    return ""


def program(pid: str) -> str:
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            return os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
        return _output_of("ps", "-ww", "-o", "comm=", "-p", pid)
    return ""


def folder(pid: str) -> str:
    """Return the folder that a process works in."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            return os.readlink(f"/proc/{pid}/cwd")
        return _output_of("lsof", "-a", "-d", "cwd", "-Fn", "-p", pid).partition("\nn")[2]
    return ""


def connected(theirs: int, ours: int) -> str:
    """Return the process at the other end of a connection between these two ports."""
    with contextlib.suppress(OSError):
        if sys.platform != "linux":
            pids = _output_of("lsof", "-nPt", f"-iTCP@127.0.0.1:{theirs}").split()
            return next((pid for pid in pids if pid != str(os.getpid())), "")
        tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
        # A line has the two ends, six more fields, and then the number of the socket.
        numbers = re.findall(rf":{theirs:04X} \w+:{ours:04X}(?: +\S+){{6}} +([1-9]\d*)", tables)
        if sockets := {f"socket:[{number}]" for number in numbers}:
            newest_first = sorted(filter(str.isdigit, os.listdir("/proc")), key=int, reverse=True)
            return next((pid for pid in newest_first if not sockets.isdisjoint(_open_in(pid))), "")
    return ""


def _open_in(pid: str) -> list[str]:
    names = []
    with contextlib.suppress(OSError):  # another user's process, or one that has ended
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                names.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return names


def _output_of(*command: str) -> str:
    import subprocess

    try:
        return os.fsdecode(subprocess.run(command, capture_output=True, timeout=_PATIENCE_SECONDS).stdout).strip()
    except subprocess.TimeoutExpired:
        return ""
