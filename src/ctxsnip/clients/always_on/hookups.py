"""What each client needs in order to use an always-on proxy. All the rest of `enable` is the same for every client."""

import json
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctxsnip.clients import claude, claude_settings, codex, network, opencode, plugins
from ctxsnip.clients.always_on.copies import START
from ctxsnip.clients.always_on.edits import FileChange, SettingEdit
from ctxsnip.clients.always_on.record import Routes
from ctxsnip.clients.claude_settings import BASE_URL, Settings
from ctxsnip.clients.plan import Env, Start
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.network import exempt_hosts

# A database's user is no secret, but a gateway's is often a token.
SECRET_IN_URL = re.compile(r"://[^/]*:[^/]*@|https?://[^/]*@|://.*\?|password=", re.IGNORECASE)
# Codex gives a headers helper only the variables that are listed, and the proxy that this starts inherits them.
# With such a list, the helper must be a file, and gets no arguments.
_CODEX_VARIABLES = ("PATH", "HOME", "CODEX_HOME", "CODEX_CA_CERTIFICATE")
_CODEX_HELPER = "headers.sh"
_CLAUDE_EVENTS = ("SessionStart", "UserPromptSubmit")


@dataclass(frozen=True)
class Wish:
    folder: Path
    url: str
    upstream: str | None
    env: Env
    earlier: Sequence[SettingEdit]  # those that are in place from an earlier `enable`


@dataclass(frozen=True)
class Hookup:
    edits: list[SettingEdit]
    leads_to: str  # in words
    upstream: str = ""
    bases: Sequence[str] = ()  # each gets a route
    network: Env = field(default_factory=dict)  # how the client's settings say to reach the outside
    advice: str = ""
    from_shell: bool = False  # only a variable of this shell has chosen the upstream


def start_command(folder: Path) -> list[str]:
    """It is the same whatever becomes of the install, so the settings that hold it never go stale."""
    return ["/bin/sh", str(folder / START)]


def _shell_command(folder: Path, role: str) -> str:
    return f"{shlex.join(start_command(folder))} {role} $PPID"


def claude_starters(folder: Path, url: str) -> tuple[list[FileChange], FileChange]:
    hook = {"hooks": [{"type": "command", "command": _shell_command(folder, "hook")}]}
    # Servers are connected while the hooks still run. A headers helper is the one command that comes before.
    server = {**claude.mcp_server(url), "headersHelper": _shell_command(folder, "headers")}
    hooks = [FileChange(["hooks", event], hook, append=True) for event in _CLAUDE_EVENTS]
    return hooks, FileChange(["mcpServers", "ctxsnip"], server)


def _claude(wish: Wish) -> Hookup:
    # What the current project sets says nothing about all the others.
    settings = Settings(Start("claude", ["--setting-sources=user"], wish.env, Path.cwd()))
    claude.check_reachable(settings)
    upstream = wish.upstream or claude.base_url(settings, wish.env)[0]
    # The variables that we set last time are not the user's choice.
    theirs = dict(settings.env)
    for change in (each for edit in wish.earlier for each in edit.changes if each.path[0] == "env"):
        if theirs.get(name := change.path[1]) == change.value:
            del theirs[name]
            if change.before or name.upper() == "NO_PROXY":
                theirs[name] = str(change.before[0]) if change.before else wish.env.get(name, "")
    hooks, server = claude_starters(wish.folder, wish.url)
    changes = [
        *(FileChange(["env", name], value) for name, value in claude.variables(wish.url, upstream, theirs).items()),
        *(FileChange(["permissions", "allow"], tool, append=True) for tool in claude.TOOLS),
        *hooks,
    ]
    edits = [
        SettingEdit(str(claude_settings.global_file(wish.env)), [server]),
        SettingEdit(str(wish.folder.parent / "settings.json"), changes),
    ]
    only_here = [layer.kind for layer in settings.setting(BASE_URL)] == ["environment"]
    from_shell = only_here and not wish.upstream and upstream != claude.ANTHROPIC
    outside = claude.network_variables(settings)
    return Hookup(edits, network.shown(upstream), upstream, network=outside, from_shell=from_shell)


def _codex(wish: Wish) -> Hookup:
    _check_loopback(wish.env, "Codex")
    start = Start("codex", (), wish.env, Path.cwd())
    layers = list(codex.layers_of(start))
    chosen, _, bases = codex.providers(start, layers)
    if chosen in codex.LOCAL_PORTS:
        raise CtxsnipError(f"Codex's settings cannot move its {chosen} provider. Use `ctxsnip run -- codex`.")
    if wish.upstream:
        bases[chosen] = ProxyConfig(upstream=wish.upstream).target("/v1/responses", {}).replace("/responses", "")
    bases = {name: base for name, base in bases.items() if name == chosen or not SECRET_IN_URL.search(base or "")}
    # Codex runs no hook until the user has trusted it, but it does run this, and waits for the server.
    server = codex.mcp_server(wish.url) | {
        "http_headers_helper": str(wish.folder / _CODEX_HELPER),
        "http_headers_helper_env_vars": [*_CODEX_VARIABLES, *network.NETWORK_VARIABLES],
    }
    settings = [
        FileChange([*codex.base_key(name)], f"{wish.url}/to/{Routes.name(base)}" if base else f"{wish.url}/v1")
        for name, base in bases.items()
    ]
    settings.append(FileChange(["mcp_servers", "ctxsnip"], server))
    python = getattr(sys, "_base_executable", sys.executable)
    events = plugins.codex_hooks(wish.folder / "plugin", [python]).items()
    hooks = [FileChange(["hooks", event], group, append=True) for event, groups in events for group in groups]
    config = str(wish.folder.parent / "config.toml")
    # Codex warns at each start if hooks are in both of its files.
    if any(set(content.get("hooks", ())) - {"state"} for name, content in layers if name == config):
        edits = [SettingEdit(config, settings + hooks, syntax="TOML")]
    else:
        edits = [SettingEdit(config, settings, syntax="TOML"), SettingEdit(f"{wish.folder.parent}/hooks.json", hooks)]
    leads_to = network.shown(base) if (base := bases[chosen]) else "OpenAI"
    advice = "Codex will ask you once to trust the hooks that show cuts and take //ctxsnip."
    return Hookup(edits, leads_to, bases=[*filter(None, bases.values())], advice=advice)


def _opencode(wish: Wish) -> Hookup:
    _check_loopback(wish.env, "OpenCode")
    if wish.upstream:
        raise CtxsnipError("OpenCode's requests go on to its own providers. Set `options.baseURL` there instead.")
    file = next(filter(Path.exists, [wish.folder.parent / "tui.jsonc"]), wish.folder.parent / "tui.json")
    change = FileChange(["plugin"], plugins.opencode_entry(wish.folder / "plugin"), append=True)
    edits = [SettingEdit(str(file), [change], syntax="JSONC")]
    # With any plugin, OpenCode waits for a package that it installs here. Offline, it would retry for a minute.
    npmrc = wish.folder.parent / ".npmrc"
    is_ours = any(edit.file == str(npmrc) for edit in wish.earlier)
    if is_ours or not (npmrc.exists() and b"fetch-retries" in npmrc.read_bytes()):
        edits.append(SettingEdit(str(npmrc), [FileChange(["fetch-retries"], "0")], syntax="npmrc"))
    return Hookup(edits, "each of OpenCode's providers")


def _check_loopback(env: Env, client: str) -> None:
    """Only Claude Code's settings can set a variable."""
    if network.direct_to_loopback(env) and "127.0.0.1" not in exempt_hosts(env):
        raise CtxsnipError(
            f"{client} would send its requests for ctxsnip to your HTTP proxy. Add 127.0.0.1 to NO_PROXY in your "
            "shell's profile first."
        )


HOOKUPS: dict[str, Callable[[Wish], Hookup]] = {"claude": _claude, "codex": _codex, "opencode": _opencode}


def own_files(client: str, folder: Path, url: str, secret: str) -> dict[Path, str]:
    """Return the plugins' files. They are written again at each upgrade."""
    inside = folder.parent / "skills/ctxsnip" if client == "claude" else folder / "plugin"
    files = {inside / name: text for name, text in plugins.files(client, url, secret).items()}
    if client == "codex":
        files[folder / _CODEX_HELPER] = f"#!/bin/sh\nexec {_shell_command(folder, 'headers')}\n"
    if client == "opencode":
        setup: dict[str, Any] = {"start": start_command(folder), "tools": opencode.tools(url)}
        setup |= {"packages": list(opencode.PACKAGES), "apart": opencode.OWN_TRANSPORT}
        script = Path(__file__).with_name("opencode.js").read_text("utf-8")
        files[folder.parent / "plugins/ctxsnip.js"] = script.replace("SETUP = {}", f"SETUP = {json.dumps(setup)}")
    return files


def own_places(client: str, folder: Path) -> list[Path]:
    """Return what of `own_files` lies outside our folder."""
    return [
        folder.parent / name
        for name in {"claude": ["skills/ctxsnip"], "opencode": ["plugins/ctxsnip.js"]}.get(client, ())
    ]
