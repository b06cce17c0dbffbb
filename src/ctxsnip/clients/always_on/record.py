"""What `enable` did, kept so that the proxy can be started again and every change reverted.

A hook imports this before each prompt, so it stays light.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ctxsnip.clients.claude_settings import BASE_URL, config_folder
from ctxsnip.core.errors import CtxsnipError

CLIENTS = ("claude", "codex", "opencode")
# The record has the second name from `disable` until the last open session has ended.
ENABLED, DISABLED = "enabled.json", "disabled.json"
# What the plugins show to the proxy. It opens nothing else.
SECRET = "plugin-secret"
# Tells what runs inside a `ctxsnip run` what that proxy stands for, so that no conversation is pruned twice.
BEHIND = "CTXSNIP_BEHIND"


def folder_of(client: str, env: Mapping[str, str]) -> Path:
    """It lies beside the settings that point to it, so it is found whatever becomes of the log folder."""
    homes = {
        "claude": config_folder(env),
        "codex": Path(env.get("CODEX_HOME") or Path.home() / ".codex"),
        "opencode": Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode"),
    }
    return homes[client].absolute() / "ctxsnip"


class Installed(NamedTuple):
    port: int
    upstream: str  # empty where each provider has a route
    logs: str
    flags: list[str]  # for the proxy
    edits: list[dict[str, Any]]
    login_files: list[str]
    client: str = "claude"
    files: Sequence[str] = ()  # the other files and folders that are wholly ours
    folders: Sequence[str] = ()  # made to hold those
    config: str = ""  # the user's settings file
    overruled: str = ""  # stands for the base URL in the shell that --upstream has replaced
    from_shell: bool = False  # only a variable of the shell chose the upstream
    former_urls: Sequence[str] = ()  # open sessions may still have them

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def is_from_0_1(self) -> bool:
        """Whether version 0.1.0 wrote it, which had no plugin and no settings file."""
        return not self.config

    def is_meant_in(self, shell: Mapping[str, str]) -> bool:
        """Whether Claude Code's key is meant for our upstream, in a shell with these variables.

        Our setting beats the shell's base URL, but not the shell's key, which is meant for that URL alone.
        """
        shell_url = shell.get(BASE_URL, "")
        shell_url = enclosing(shell).get(shell_url, shell_url) or ""
        known = (self.upstream, self.url, *self.former_urls, *([] if self.from_shell else [""]))
        if shell_url.rstrip("/").removesuffix("/v1") in (each.removesuffix("/v1") for each in known):
            return True
        changes = (change for edit in self.edits for change in edit["changes"])
        # A setting of the user's own beat the shell before ours did.
        if any(change["path"] == ["env", BASE_URL] and change["before"] for change in changes):
            return True
        with contextlib.suppress(ValueError):
            return Routes.name(shell_url) == self.overruled
        return False

    @classmethod
    def load(cls, folder: Path, name: str = ENABLED) -> "Installed | None":
        file = folder / name
        try:
            return cls(**{key: value for key, value in json.loads(file.read_bytes()).items() if key in cls._fields})
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise CtxsnipError(f"{file} is damaged ({error}). Delete it, and run `ctxsnip disable`.") from error

    @classmethod
    def in_use(cls, folder: Path) -> "Installed | None":
        """Also return one that has been disabled, but may still serve open sessions."""
        return cls.load(folder) or cls.load(folder, DISABLED)

    def save(self, folder: Path, name: str = ENABLED) -> None:
        replace_file(folder / name, json.dumps(self._asdict(), indent=2).encode())
        (folder / (DISABLED if name == ENABLED else ENABLED)).unlink(missing_ok=True)


class Routes(Mapping[str, str]):
    """Base URLs by name, a file each. A name stands for one URL for ever, so no key can stray to another."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "routes"
        self._known: dict[str, str] = {}

    @staticmethod
    def name(base: str) -> str:
        import hashlib

        # The host stays in our URL, because that is how Codex recognises Azure.
        return re.sub(r"[^\w.-]", "-", f"{hashlib.sha256(base.encode()).hexdigest()[:12]}-{urlsplit(base).hostname}")

    def add(self, base: str) -> str:
        if (name := self.name(base)) not in self:
            replace_file(self._folder / name, base.encode())
        return name

    def __getitem__(self, name: str) -> str:
        if name not in self._known:
            if name not in list(self):
                raise KeyError(name)
            self._known[name] = (self._folder / name).read_text("utf-8")
        return self._known[name]

    def __iter__(self) -> Iterator[str]:
        return (file.name for file in self._folder.glob("[!.]*"))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def enclosing(env: Mapping[str, str]) -> dict[str, str | None]:
    """Return what each address of the runs around us leads to. None is the provider itself."""
    try:
        return dict(json.loads(env.get(BEHIND) or "{}"))
    except (ValueError, TypeError) as error:
        raise CtxsnipError(f"{BEHIND} is not as `ctxsnip run` left it. Unset it.") from error


def stood_for(env: Mapping[str, str]) -> dict[str, str | None]:
    """Return what each address of an always-on proxy leads to. None is the provider itself."""
    found: dict[str, str | None] = {}
    for folder in (folder_of(client, env) for client in CLIENTS):
        with contextlib.suppress(CtxsnipError):  # one client's damaged record must not stop another
            if record := Installed.in_use(folder):
                for url in (*record.former_urls, record.url):
                    found |= {f"{url}/to/{name}": base for name, base in Routes(folder).items()}
                    found[url] = record.upstream or None
    return found


def replace_file(file: Path, content: bytes) -> None:
    """Write all or nothing. The file keeps its mode, and a link to it (as from a dotfiles repository) stays a link."""
    file = file.resolve()
    new = file.with_name(f".{file.name}.{os.getpid()}")
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    try:
        new.touch(0o600)
        with new.open("wb") as out:
            out.write(content)
            out.flush()
            os.fsync(out.fileno())
        if file.exists():
            new.chmod(file.stat().st_mode)
        new.replace(file)
    finally:
        new.unlink(missing_ok=True)
