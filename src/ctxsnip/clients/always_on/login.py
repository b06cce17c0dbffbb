"""What starts the proxy at login."""

import plistlib
import re
import sys
from pathlib import Path

from ctxsnip.clients.always_on.hookups import start_command
from ctxsnip.clients.plan import Env


def login_files(folder: Path, port: int, env: Env) -> dict[Path, bytes | Path]:
    """Return the files of a login item, each with its content or the target of its link.

    It serves the starts of a client that run no hooks. It takes effect at the next login, and until then the proxy
    is running already.
    """
    command, name = [*start_command(folder), "unattended"], f"ctxsnip-{port}"
    if sys.platform == "darwin":
        agent = {"Label": name, "ProgramArguments": command, "RunAtLoad": True, "AbandonProcessGroup": True}
        return {Path.home() / f"Library/LaunchAgents/{name}.plist": plistlib.dumps(agent)}
    if not (env.get("XDG_RUNTIME_DIR") and Path(env["XDG_RUNTIME_DIR"], "systemd").is_dir()):
        return {}
    units = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
    unit = units / f"{name}.service"
    line = " ".join(map(_quoted, command))
    # The command returns once the proxy is up, and systemd would otherwise end all that it has started.
    service = f"Type=oneshot\nRemainAfterExit=yes\nExecStart={line}"
    text = f"[Unit]\nDescription=ctxsnip proxy\n\n[Service]\n{service}\n\n[Install]\nWantedBy=default.target\n"
    return {unit: text.encode(), units / "default.target.wants" / unit.name: unit}


def _quoted(word: str) -> str:
    return '"' + re.sub(r"[%$]", r"\g<0>\g<0>", re.sub(r'["\\]', r"\\\g<0>", word)) + '"'
