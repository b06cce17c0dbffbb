"""Keeping a key from an upstream that Claude Code's shell did not mean it for.

The hook checks before each prompt. The proxy checks whoever calls it, since `--bare` runs no hook, and since Claude
Code and the programs that it starts also send the key without a prompt.
"""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from ctxsnip.clients.always_on import processes, sessions
from ctxsnip.clients.always_on.record import Installed
from ctxsnip.clients.claude_settings import BASE_URL
from ctxsnip.core.errors import CtxsnipError

ADVICE = (
    "To go by this shell, start with `ctxsnip run -- claude`. To choose for every session, run "
    "`ctxsnip enable claude --upstream URL`."
)
_OF_THE_DAEMON = " In the background, that is the shell that started the daemon. `claude daemon stop --any` ends it."
_CLAUDE_CODE = re.compile(r"(^|/)claude(\.exe|/versions/[^/]+)?$")


def danger(record: Installed) -> str:
    return f"your key would go to {record.upstream}, which is not {BASE_URL} in this shell."


def check(record: Installed, pid: str) -> None:
    """It passes where the shell cannot be seen."""
    if not pid.isdigit():
        return
    shell = own = processes.first_variables(pid)
    while _is_handed_down(record, shell):
        shell = processes.first_variables(pid := processes.parent(pid))
        if not (_is_handed_down(record, shell) or _CLAUDE_CODE.search(processes.program(pid))):
            return  # the user has exported our address, or the Claude Code that handed it down has ended
    if shell and not record.is_meant_in(shell):
        raise CtxsnipError(f"This prompt and {danger(record)} {ADVICE}{_OF_THE_DAEMON if _in_background(own) else ''}")


def check_caller(folder: Path, theirs: int, ours: int, is_session: bool) -> None:
    """Check the process that has a connection between these two ports. Note that it is open, if it is a session."""
    if (record := Installed.in_use(folder)) and (pid := processes.connected(theirs, ours)):
        check(record, pid)
        if is_session:
            with contextlib.suppress(OSError):
                sessions.note_process(folder, int(pid))


def _is_handed_down(record: Installed, env: Mapping[str, str]) -> bool:
    """Claude Code passes on its shell's key, but with our address in place of that shell's. Its daemon passes none."""
    return env[BASE_URL] in (record.url, *record.former_urls) if BASE_URL in env else _in_background(env)


def _in_background(env: Mapping[str, str]) -> bool:
    return env.get("CLAUDE_CODE_SESSION_KIND") == "bg"
