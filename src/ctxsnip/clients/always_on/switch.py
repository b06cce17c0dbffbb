"""Turning it on and off. At every moment in between, Claude Code still works."""

import contextlib
import plistlib
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from ctxsnip.clients import claude, claude_settings, network
from ctxsnip.clients.always_on import supervisor
from ctxsnip.clients.always_on.edits import FileChange, SettingEdit
from ctxsnip.clients.always_on.record import Installed
from ctxsnip.clients.always_on.wake import LOG, is_taken, python, supervisor_command, wake
from ctxsnip.clients.claude_settings import Settings
from ctxsnip.clients.launch import rescues
from ctxsnip.clients.plan import Env, Start, Untouched
from ctxsnip.core.errors import CtxsnipError, DamagedLog
from ctxsnip.core.options import Options
from ctxsnip.reports.status import outcome
from ctxsnip.store.opening import home, open_store

# Below the range that systems hand out to outgoing connections, so that it is still free after a reboot.
_PORTS = range(17640, 17740)
_SMALLEST_WINDOW = 100_000
# A database's user is no secret, but a gateway's is often a token.
_SECRET_IN_URL = re.compile(r"://[^/]*:[^/]*@|https?://[^/]*@|://.*\?|password=", re.IGNORECASE)


@dataclass(frozen=True)
class Proposal:
    folder: Path
    record: Installed
    edits: list[SettingEdit]
    login_files: dict[Path, bytes | Path]
    env: dict[str, str]

    def describe(self) -> Iterator[str]:
        for edit in self.edits:
            yield f"In {edit.file}:"
            yield from (f"  {change}" for change in edit.changes)
        yield "New:"
        yield f"  {self.folder} (what was changed, and the proxy's own output)"
        yield from (f"  {file} (starts the proxy at login)" for file in self.login_files)
        yield f"Requests will go through {self.record.url} to {self.record.upstream}, whatever your shell sets."

    def apply(self) -> None:
        try:
            self.record.save(self.folder)
            wake(self.folder, self.record, self.env)
            _write_login_files(self.login_files)
            for edit in self.edits:
                edit.apply()
        except BaseException as error:
            log = self.folder / LOG
            last_words = log.read_text(errors="replace").strip().rpartition("\n")[2] if log.exists() else ""
            disable(self.folder, self.record)
            if isinstance(error, OSError | CtxsnipError):
                cause = last_words if str(log) in str(error) and last_words else error
                raise CtxsnipError(f"Nothing was changed. {cause}") from error
            raise


def already_on(env: Env, upstream: str | None, port: int | None, flags: list[str]) -> Installed | None:
    """Return the record if it is enabled as asked, and see that its proxy runs."""
    folder = claude.always_on_folder(env)
    record = Installed.load(folder)
    if record is None:
        return None
    differs = (upstream or record.upstream).rstrip("/") != record.upstream or (port or record.port) != record.port
    if (
        differs
        or flags not in ([], record.flags)
        or any(SettingEdit.from_json(saved).missing() for saved in record.edits)
    ):
        raise CtxsnipError("ctxsnip was enabled with other settings. Run `ctxsnip disable` first.")
    wake(folder, record)
    return record


def propose(env: Env, upstream: str | None, port: int | None, flags: list[str]) -> Proposal:
    folder = claude.always_on_folder(env)
    # What the current project sets says nothing about all the others.
    settings = Settings(Start("claude", ["--setting-sources=user"], env, Path.cwd()))
    try:
        claude.check_reachable(settings)
    except Untouched as reason:
        raise CtxsnipError(f"ctxsnip cannot be in the path: {reason}.") from reason
    upstream = network.checked(upstream, "--upstream") if upstream else claude.base_url(settings, env)[0]
    if any(_SECRET_IN_URL.search(text) for text in (upstream, *flags)):
        raise CtxsnipError("A password, token or query in a URL would have to be stored. Use `ctxsnip run` with it.")
    if port and is_taken(port):
        raise CtxsnipError(f"Port {port} is in use. Choose another with --port, or leave the flag out.")
    port = port or next(each for each in _PORTS if not is_taken(each))
    url = f"http://127.0.0.1:{port}"
    if upstream.removesuffix("/v1") == url:
        raise CtxsnipError(f"The base URL is {url} already. Name the real one with --upstream.")
    edits = _edits(folder, url, claude.variables(url, upstream, settings.env), env)
    # A login item would start without these, and the hook would then find a proxy that reaches nothing.
    needs_env = claude.network_variables(settings)
    files = {} if needs_env else login_files(folder, port, env)
    logs = home().absolute()
    record = Installed(
        port, upstream, str(logs), flags, [asdict(edit) for edit in edits], [str(file) for file in files]
    )
    return Proposal(folder, record, edits, files, {**env, **needs_env})


def disable(folder: Path, record: Installed) -> list[str]:
    """Revert what is still as we left it, stop the proxy, and say what was done."""
    lines = []
    for edit in reversed([SettingEdit.from_json(saved) for saved in record.edits]):
        reverted = edit.revert()
        lines += [f"Reverted {len(reverted)} of {len(edit.changes)} changes in {edit.file}."]
        changed = (change for change in edit.changes if change not in reverted)
        lines += [f"  {'.'.join(change.path)} has been changed since, and is left as it is." for change in changed]
    for file in record.login_files:
        Path(file).unlink(missing_ok=True)
    if folder.exists():
        supervisor.stop(folder, record)
        shutil.rmtree(folder, ignore_errors=True)
    return lines


def left_behind(record: Installed) -> Iterator[str]:
    """Say which conversations cannot go on without the cuts."""
    given = dict(flag.partition("=")[::2] for flag in record.flags)
    store = open_store(given.get("--store") or Path(record.logs, "logs"))
    options = Options(window=int(given["--window"]) if "--window" in given else None)
    for listing in store.listing():
        # A log this small cannot hold more than a window, and reading them all would take long.
        if listing.size > (options.window or _SMALLEST_WINDOW):
            with contextlib.suppress(DamagedLog):
                yield from rescues(filter(None, [outcome(store, listing.key, options)]), given.get("--store"))


def _edits(folder: Path, url: str, variables: Env, env: Env) -> list[SettingEdit]:
    command = shlex.join(python("ctxsnip.clients.always_on.wake", str(folder)))
    hook = {"hooks": [{"type": "command", "command": f"{command} hook"}]}
    # Servers are connected while the hooks still run. A headers helper is the one command that comes before.
    server = {**claude.mcp_server(url), "headersHelper": f"{command} headers"}
    changes = [
        *(FileChange(["env", name], value) for name, value in variables.items()),
        *(FileChange(["permissions", "allow"], tool, append=True) for tool in claude.TOOLS),
        *(FileChange(["hooks", event], hook, append=True) for event in ("SessionStart", "UserPromptSubmit")),
    ]
    edits = [
        SettingEdit.prepare(claude_settings.global_file(env), [FileChange(["mcpServers", "ctxsnip"], server)]),
        SettingEdit.prepare(claude_settings.config_folder(env) / "settings.json", changes),
    ]
    if any(_SECRET_IN_URL.search(str(change.before)) for edit in edits for change in edit.changes):
        raise CtxsnipError(
            "A setting that would be replaced holds a password or a query, which would have to be stored."
        )
    return edits


def login_files(folder: Path, port: int, env: Env) -> dict[Path, bytes | Path]:
    """Return the files of a login item, each with its content or the target of its link.

    It serves the starts of Claude Code that run no hooks. It takes effect at the next login, and until then the proxy
    is running already.
    """
    command, name = supervisor_command(folder), f"ctxsnip-{port}"
    if sys.platform == "darwin":
        agent = {"Label": name, "ProgramArguments": command, "RunAtLoad": True}
        return {Path.home() / f"Library/LaunchAgents/{name}.plist": plistlib.dumps(agent)}
    if not (env.get("XDG_RUNTIME_DIR") and Path(env["XDG_RUNTIME_DIR"], "systemd").is_dir()):
        return {}
    units = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
    unit = units / f"{name}.service"
    line = " ".join(map(_quoted, command))
    text = f"[Unit]\nDescription=ctxsnip proxy\n\n[Service]\nExecStart={line}\n\n[Install]\nWantedBy=default.target\n"
    return {unit: text.encode(), units / "default.target.wants" / unit.name: unit}


def _write_login_files(files: dict[Path, bytes | Path]) -> None:
    for file, content in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        if isinstance(content, Path):
            file.symlink_to(content)
        else:
            file.write_bytes(content)


def _quoted(word: str) -> str:
    return '"' + re.sub(r"[%$]", r"\g<0>\g<0>", re.sub(r'["\\]', r"\\\g<0>", word)) + '"'
