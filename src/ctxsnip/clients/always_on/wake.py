"""Starts the proxy if it is not running. Claude Code runs this before it connects to the tools and before each prompt.

python -m ctxsnip.clients.always_on.wake FOLDER hook|headers
"""

import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import Any

from ctxsnip.clients.always_on.record import Installed
from ctxsnip.clients.always_on.sessions import write_note
from ctxsnip.core.errors import CtxsnipError

LOG = "proxy.log"
PID = "proxy.pid"
_PATIENCE = 30


def python(module: str, *args: str) -> list[str]:
    """A command that imports nothing from the project that it happens to be run in."""
    return [sys.executable, "-E", "-P", "-m", module, *args]


def supervisor_command(folder: Path) -> list[str]:
    return python("ctxsnip.clients.always_on.supervisor", str(folder))


def health(folder: Path, port: int) -> dict[str, Any] | None:
    """Return the proxy's report, if what listens on the port is the proxy that we started."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=3) as connection:
            connection.sendall(b"GET /ctxsnip/health HTTP/1.0\r\nHost: 127.0.0.1:%d\r\n\r\n" % port)
            with connection.makefile("rb") as answer:
                report: dict[str, Any] = json.loads(answer.read(1 << 20).partition(b"\r\n\r\n")[2])
        return report if report["pid"] == int((folder / PID).read_text()) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def is_taken(port: int) -> bool:
    with socket.socket() as probe:
        if sys.platform != "win32":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return True
    return False


def wake(folder: Path, record: Installed, env: dict[str, str] | None = None) -> dict[str, Any]:
    if report := health(folder, record.port):
        return report
    import subprocess

    with (folder / LOG).open("ab") as log:
        # In a session of its own and with none of our pipes, or Claude Code would wait for it and then end it.
        supervisor = subprocess.Popen(
            supervisor_command(folder), stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder, env=env,
            start_new_session=True, creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )  # fmt: skip
    deadline = time.monotonic() + _PATIENCE
    # It exits with 0 when another supervisor is at work.
    while time.monotonic() < deadline and not supervisor.poll():
        if report := health(folder, record.port):
            return report
        time.sleep(0.02)
    if is_taken(record.port):
        raise CtxsnipError(
            f"Another program is using port {record.port}. Stop it, or run `ctxsnip disable` and then enable again."
        )
    raise CtxsnipError(f"The proxy does not start: see {folder / LOG}. `ctxsnip disable` takes it out of the path.")


def _news(folder: Path, report: dict[str, Any]) -> list[str]:
    """Return the warnings that the user has not been shown."""
    file = folder / "told"
    told = file.read_text("utf-8") if file.exists() else ""
    lines = {f"{report['pid']} {warning}\n": warning for warning in report.get("warnings", ())}
    news = [warning for line, warning in lines.items() if line not in told]
    if news:
        file.write_text("".join(lines), "utf-8")
    return news


def main(folder: Path, role: str) -> int:
    answer = {}
    try:
        record = Installed.load(folder)
        # A session with another base URL, as under `ctxsnip run`, must not be held up.
        if record and (role == "headers" or os.environ.get("ANTHROPIC_BASE_URL", record.url) == record.url):
            report = wake(folder, record)
            if role == "hook" and not sys.stdin.isatty():
                write_note(folder, sys.stdin.buffer.read(), os.environ)
            if role == "hook" and (news := _news(folder, report)):
                answer = {"systemMessage": "\n".join(f"ctxsnip: {warning}" for warning in news)}
    except CtxsnipError as error:
        print(f"ctxsnip: {error}", file=sys.stderr)
        return 2  # holds the prompt back, so that the key does not go to whatever has the port
    print(json.dumps(answer))
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
