"""What a client runs before it connects to the tools, and before each prompt.

It starts the proxy if that is not running, notes the session, and notices an upgrade or an uninstall.

python -m ctxsnip.clients.always_on.wake FOLDER hook|headers|unattended [CLIENT_PID]
"""

import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from ctxsnip.clients.always_on import control, copies, sessions, shells
from ctxsnip.clients.always_on.control import RUNNING
from ctxsnip.clients.always_on.record import ENABLED, Installed, Routes, replace_file
from ctxsnip.clients.claude_settings import BASE_URL, is_on_a_cloud
from ctxsnip.clients.plan import Env
from ctxsnip.core.errors import CtxsnipError

# An upgrade takes the package away too, but not for this long.
_GONE, _GONE_SECONDS = "gone", 300
_RETRY_SECONDS = 3600
# OpenCode's ChatGPT login has a transport of its own.
_LEFT_ALONE = "https://chatgpt.com"


def _follow_install(folder: Path, record: Installed, role: str) -> str:
    """Return what the user should be told."""
    if copies.is_running_from_copy(folder):
        return _after_uninstall(folder)
    (folder / _GONE).unlink(missing_ok=True)
    copy, start = copies.place(folder), folder / copies.START
    refused = copy.with_suffix(".refused")
    if start.exists() and (copy.name in start.read_text("utf-8") or _age(refused) < _RETRY_SECONDS):
        return ""
    if start.exists() and role == "headers":  # a client gives this only ten seconds
        control.detach(folder, ["/bin/sh", str(start), "unattended"])
        return ""
    try:
        from ctxsnip.clients.always_on import switch

        switch.upgrade(folder)
    except Exception as error:  # whatever is wrong with the new version must not stop the old one
        replace_file(refused, b"")
        return f"the upgrade has not been taken up, and the earlier version goes on. {error}"
    again = f" Run `ctxsnip enable {record.client}` again to get /ctxsnip and the status line."
    return f"the upgrade is running now.{again if record.is_from_0_1 else ''}"


def _after_uninstall(folder: Path) -> str:
    if not (folder / ENABLED).exists():
        return ""
    if not (gone := folder / _GONE).exists():
        gone.touch()
        return f"it is no longer installed. Unless it is back in {_GONE_SECONDS // 60} minutes, it disables itself."
    if _age(gone) < _GONE_SECONDS:
        return ""
    _disable(folder, for_new_sessions=True)
    return "it is no longer installed, so it has disabled itself. Open sessions go on as they are."


def _age(file: Path) -> float:
    return time.time() - file.stat().st_mtime if file.exists() else float("inf")


def _disable(folder: Path, *, for_new_sessions: bool) -> None:
    from ctxsnip.clients.always_on import off

    with control.switching(folder):
        off.revert(folder, for_new_sessions=for_new_sessions)


def wake(folder: Path, record: Installed) -> dict[str, Any]:
    """Start the proxy unless it is running, and return its report."""
    if not (folder / RUNNING).exists():  # version 0.1.0 enabled it
        _follow_install(folder, record, "unattended")
    try:
        return control.wake(folder, record.port)
    except CtxsnipError as error:
        if not copies.is_running_from_copy(folder):
            raise CtxsnipError(f"{error}\n`ctxsnip disable` takes ctxsnip out of the path.") from error
        _disable(folder, for_new_sessions=False)
        again = f"it is no longer installed, so it has put your settings back. Start {record.client} again."
        raise CtxsnipError(again) from error


def _note(folder: Path, record: Installed, event: Any) -> dict[str, str]:
    """Note a session from what the client gives a hook, and return what the client needs to know."""
    if record.client == "claude":
        project = os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd()
        sessions.write_notes(folder, event["session_id"], project, sessions.claude_windows(project, os.environ))
        return {}
    from ctxsnip.clients.opencode import compacts_at

    windows = dict(sessions.read_note(sessions.note_of(folder, event["session_id"])))
    windows[event["model"]] = compacts_at(event, event, os.environ)
    sessions.write_notes(folder, event["session_id"], event["cwd"], windows)
    return {} if event["origin"] == _LEFT_ALONE else {"url": f"{record.url}/to/{Routes(folder).add(event['origin'])}"}


def _unseen(folder: Path, report: dict[str, Any]) -> list[str]:
    """Return the warnings that the user has not been shown."""
    file = folder / "told"
    told = file.read_text("utf-8") if file.exists() else ""
    lines = {f"{report['pid']} {warning}\n": warning for warning in report.get("warnings", ())}
    news = [warning for line, warning in lines.items() if line not in told]
    if news:
        file.write_text("".join(lines), "utf-8")
    return news


def _serve(folder: Path, record: Installed, role: str, pid: str) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError):
        sessions.note_process(folder, int(pid))
    # Only a prompt's hook can show anything, and it need not be the first to run.
    kept = folder / "news"
    with contextlib.suppress(OSError):  # a full disk is no reason to stop
        if notice := _follow_install(folder, record, role):
            kept.write_text(notice, "utf-8")
    report = wake(folder, record)
    answer: dict[str, str] = {}
    if role != "hook":
        return answer
    # No failure here may hold a prompt up.
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        answer = {} if sys.stdin.isatty() else _note(folder, record, json.loads(sys.stdin.buffer.read()))
    news = _unseen(folder, report)
    with contextlib.suppress(OSError):
        news.insert(0, kept.read_text("utf-8"))
        kept.unlink()
    return answer | ({"systemMessage": "\n".join(f"ctxsnip: {line}" for line in news)} if news else {})


def main() -> int:
    folder, role, pid = Path(sys.argv[1]), sys.argv[2], "".join(sys.argv[3:4]) or os.environ.get("CLAUDE_PID", "")
    answer = {}
    try:
        record = Installed.in_use(folder)
        env: Env = os.environ if record and (record.client, role) == ("claude", "hook") else {}
        # A session whose requests go elsewhere, as under `ctxsnip run`, must not be held up.
        if record and env.get(BASE_URL) in (None, record.url, *record.former_urls) and not is_on_a_cloud(env):
            answer = _serve(folder, record, role, pid)
            if BASE_URL in env:
                shells.check(record, pid)
    except CtxsnipError as error:
        print(f"ctxsnip: {error}", file=sys.stderr)
        return 2  # holds the prompt back, so that the key does not go to whatever has the port
    print(json.dumps(answer))
    return 0


if __name__ == "__main__":
    sys.exit(main())
