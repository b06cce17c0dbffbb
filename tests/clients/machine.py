"""A user's machine in a temporary folder: a home, a project, and a minimal environment."""

import base64
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from itertools import filterfalse
from pathlib import Path

import pytest

from ctxsnip.clients.always_on.control import is_taken
from tests.harness.story import NOISY

INSTALLED = Path(__file__).parents[2] / ".tools/node_modules/.bin"
CTXSNIP = [sys.executable, "-m", "ctxsnip"]

_REPORTER = "import json, os, sys; print(json.dumps({'args': sys.argv[1:], 'env': dict(os.environ)}))"


class Machine:
    def __init__(self, root, dead_end):
        self.home, self.project, self.bin, self.state = (root / name for name in ("home", "project", "bin", "state"))
        for folder in (self.home, self.project, self.bin):
            folder.mkdir()
        self.env = {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "HOME": str(self.home),
            "CTXSNIP_HOME": str(self.state),
            # Whatever a client tries to fetch from outside ends at a server of ours that refuses it.
            "HTTPS_PROXY": dead_end,
            "NO_PROXY": "127.0.0.1",
        }

    def install(self, client):
        """Put the real client on the PATH."""
        node = shutil.which("node")
        if not (node and (INSTALLED / client).exists()):
            reason = f"the real {client} needs Node and scripts/install-clients"
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
        (self.bin / client).symlink_to(INSTALLED / client)
        (self.bin / "node").symlink_to(node)
        for name in NOISY:
            lines = (f"NOISE-{name} line {number} of nothing much" for number in range(150))
            self.write(self.project / f"{name}.txt", "\n".join(lines))
        self.write(self.project / "useful.txt", "USEFUL: the port is 6543")

    def stub(self, name, code=_REPORTER):
        """Put a Python program on the PATH. By default it prints its arguments and environment."""
        self.write(self.bin / name, f"#!{sys.executable} -S\n{code}").chmod(0o755)

    def write(self, file, content):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        return file

    def call(self, *command, status=0, input="", **env):
        env = {name: value for name, value in {**self.env, **env}.items() if value is not None}
        command = [str(word) for word in command]
        done = subprocess.run(
            command, env=env, cwd=self.project, input=input, capture_output=True, text=True, timeout=150
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def ctxsnip(self, *args, **options):
        return self.call(*CTXSNIP, *args, **options)

    def run(self, *command, upstream=None, **options):
        return self.ctxsnip("run", *(["--upstream", upstream] if upstream else []), "--", *command, **options)

    @property
    def logs(self):
        return sorted(self.state.rglob("*.jsonl"))


def _own_ports():
    """A port that the system picks may go to any other socket before a test uses it, so these lie below its range.

    Holding the first of a hundred keeps other test processes off them.
    """
    for first in range(20_000, 32_000, 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", first)):
            yield from filterfalse(is_taken, range(first + 1, first + 100))


_PORTS = _own_ports()


def free_port():
    return next(_PORTS)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def log_in_to_chatgpt(machine):
    """Give Codex a made-up login, and return its token."""
    claims = {"exp": 4_000_000_000, "https://api.openai.com/auth": {"chatgpt_account_id": "account"}}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in ({}, claims, "x"))
    token = ".".join(parts)
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "account"}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    machine.write(machine.home / ".codex/auth.json", {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": now})
    del machine.env["CODEX_API_KEY"]
    return token
