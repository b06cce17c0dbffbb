"""What shows ctxsnip inside each client: the cut line, the status line and `/ctxsnip`.

A plugin only carries text to and from the proxy (`proxy/plugin.py`), and stays quiet when that does not answer.
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# Where the proxy is, and the secret that it asks for. It is a file because other users can read a command line.
ADDRESS = "address.json"
# Under `run`, these name that run's address, which comes before the one that `enable` has installed.
CODEX_ADDRESS, OPENCODE_ADDRESS = "CTXSNIP_CODEX_PLUGIN", "CTXSNIP_OPENCODE_PLUGIN"

_SOURCES = Path(__file__).parent
_SCRIPTS = {"claude": "claude.js", "codex": "codex_hook.py", "opencode": "opencode.jsx"}
_CLAUDE_MANIFESTS = {
    ".claude-plugin/plugin.json": {"name": "ctxsnip", "description": "Shows and steers ctxsnip's cuts"},
    "hooks/hooks.json": {"hooks": {}, "modules": ["../claude.js"]},
}
_CODEX_EVENTS = ("UserPromptSubmit", "Stop")


def files(client: str, url: str, secret: str, *, warns: bool = False) -> dict[str, str]:
    """Return a plugin's files by their paths in its folder, for the proxy at this URL.

    With `warns` it also shows the proxy's warnings. Codex's always does.
    """
    address = {"url": url, "secret": secret, "warns": warns}
    values = {ADDRESS: address, **(_CLAUDE_MANIFESTS if client == "claude" else {})}
    script = _SCRIPTS[client]
    return {script: (_SOURCES / script).read_text("utf-8"), **{name: json.dumps(each) for name, each in values.items()}}


def write(client: str, folder: Path, url: str, secret: str, *, warns: bool = False) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name, text in files(client, url, secret, warns=warns).items():
        (file := folder / name).parent.mkdir(exist_ok=True)
        file.touch(0o600)
        file.write_text(text, "utf-8")


def opencode_entry(folder: Path) -> str:
    """Return what goes in the `plugin` list of a tui.json."""
    return (folder / _SCRIPTS["opencode"]).as_uri()


def codex_hooks(folder: Path | None = None, python: Sequence[str] = (sys.executable,)) -> dict[str, Any]:
    """Return Codex's `hooks` table, for the plugin in a folder or else for the address in CODEX_ADDRESS.

    Codex asks the user to trust each new command, so this one is the same for every run.
    """
    script = str((folder or _SOURCES) / _SCRIPTS["codex"])
    words = [*python, "-I", "-S", script, *([str(folder / ADDRESS)] if folder else [])]
    # Python exits with 2 when its script has gone, and Codex would take that as an order to block the prompt.
    command = f"{subprocess.list2cmdline(words) if os.name == 'nt' else shlex.join(words)} || exit 0"
    return {event: [{"hooks": [{"type": "command", "command": command}]}] for event in _CODEX_EVENTS}
