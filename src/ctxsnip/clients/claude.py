"""Claude Code."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ctxsnip.clients import claude_cloud, claude_settings, claude_window, flags, network
from ctxsnip.clients.always_on import processes
from ctxsnip.clients.always_on.record import Installed, folder_of, stood_for
from ctxsnip.clients.claude_settings import BASE_URL, Layer, Settings, is_on
from ctxsnip.clients.plan import UNSET, Command, Env, Interactive, Plan, Start, Untouched
from ctxsnip.core.codec import Json
from ctxsnip.core.errors import CtxsnipError

if TYPE_CHECKING:
    from ctxsnip.proxy.config import Sender

ANTHROPIC = "https://api.anthropic.com"
TOOLS = ("mcp__ctxsnip__snip", "mcp__ctxsnip__recall")

# On by default with Anthropic's own URL, and documented as off with any other unless these say otherwise.
_FIRST_PARTY_DEFAULTS = {
    "ENABLE_TOOL_SEARCH": "true",
    "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1",
    "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
}
_HOUSEKEEPING = (
    "accept-program", "auth", "auto-mode", "doctor", "gateway", "import", "install", "kill", "logs", "mcp", "plugin",
    "plugins", "purge", "rm", "setup-token", "stop", "ultrareview", "update", "upgrade",
)  # fmt: skip
_DETACHED = ("agents", "attach", "respawn", "--bg", "--background", "--tmux")
# A session that `/background` or the left arrow hands to the daemon keeps our address, and so does the daemon.
_NO_BACKGROUND = "CLAUDE_CODE_DISABLE_AGENT_VIEW"
_ELSEWHERE = ("--cloud", "--environment", "--desktop", "--remote-control", "remote-control")


def plan(start: Start) -> Plan:
    _check_command_line(start)
    settings = Settings(start)
    cloud = claude_cloud.chosen(settings)
    variable = cloud.base_url if cloud else BASE_URL
    _check_place(settings, variable)
    aws = claude_cloud.aws_variables(settings.env) if cloud is claude_cloud.BEDROCK else {}
    if interactive := sys.stdout.isatty() and not flags.given(start.args, "-p", "--print"):
        _check_trust(settings, (variable, *aws, *network.NETWORK_VARIABLES))
    base, source = (start.upstream, "--upstream") if start.upstream else _this_runs_url(settings, start.env, variable)
    way = claude_cloud.way_to(cloud, start, settings, base) if cloud else claude_cloud.Way("", base or ANTHROPIC)

    def command(url: str, private: Path) -> Command:
        env = variables(url + way.path, way.upstream or "", settings.env, variable)
        if _NO_BACKGROUND not in settings.env:
            env[_NO_BACKGROUND] = "1"
        if cloud is claude_cloud.BEDROCK:
            env |= claude_cloud.commands_go_direct(settings.env, private)
        # These two flags add up when repeated. The `=` keeps them from swallowing a prompt.
        servers = json.dumps({"mcpServers": {"ctxsnip": mcp_server(url)}})
        args = [f"--mcp-config={servers}", f"--allowedTools={','.join(TOOLS)}"]
        if (merged := _settings_flag(settings, env, start.folder, private, secret=bool(way.signer))) is None:
            return Command([*args, *start.args], env)
        return Command([*args, f"--settings={merged}", *flags.without(start.args, "--settings")], env)

    return Plan(
        "claude",
        command,
        way.upstream,
        way.routes,
        source=source,
        network=network_variables(settings) | (aws if way.signer else {}),
        cloud=cloud.name if cloud else "",
        signer=way.signer,
        profile_models=way.profile_models,
        aws_region=way.aws_region,
        windows=claude_window.windows(settings, flags.last(start.args, claude_window.FLAG)),
        interactive=Interactive(_with_plugin, ["--resume"]) if interactive else None,
        moved=None if cloud else _moved(start, settings),
    )


def _moved(start: Start, settings: Settings) -> "Callable[[Sender], str] | None":
    """Claude Code takes up the variables of an edited settings file, and those of the folder that `/cd` leads to."""
    if any(layer.kind == "flag" for layer in settings.setting(BASE_URL)):
        return None  # no file can override that
    first = None
    with contextlib.suppress(CtxsnipError):  # --upstream may stand in for one that is wrong
        first = _this_runs_url(settings, start.env, BASE_URL)[0]
    # A variable that no file sets any longer keeps its value, so only files count. A pipe cannot be read again.
    env = {name: value for name, value in start.env.items() if name != BASE_URL}
    files = replace(start, env=env, args=flags.without(start.args, "--settings"))

    def moved(sender: "Sender") -> str:
        pid = processes.connected(*sender.ports) if sender.is_claude_code else ""
        folder = Path((pid and processes.folder(pid)) or start.folder)
        url, source = _this_runs_url(Settings(replace(files, folder=folder)), start.env, BASE_URL)
        # One that is set empty is not unset: it takes back what was set before.
        return source if source != UNSET and (url or ANTHROPIC) not in (first or ANTHROPIC, start.upstream) else ""

    return moved


def _with_plugin(command: Command, folder: Path) -> Command:
    return Command([f"--plugin-dir={folder}", *command.args], command.env)


def mcp_server(url: str) -> Json:
    return {"type": "http", "url": f"{url}/mcp", "alwaysLoad": True}


def variables(url: str, upstream: str, env: Env, variable: str = BASE_URL) -> dict[str, str]:
    """Return what points Claude Code at the proxy, and keeps it behaving as it does with the upstream."""
    kept = _FIRST_PARTY_DEFAULTS if urlsplit(upstream).hostname == urlsplit(ANTHROPIC).hostname else {}
    unset = {name: value for name, value in kept.items() if name not in env}
    return {variable: url, **unset, **network.direct_to_loopback(env)}


def network_variables(settings: Settings) -> dict[str, str]:
    return {name: settings.env[name] for name in network.NETWORK_VARIABLES if name in settings.env}


def base_url(settings: Settings, env: Env) -> tuple[str, str]:
    """Return where Claude Code's requests would end up without this run, and what says so."""
    url, source = _given_url(settings, env, BASE_URL)
    return url or ANTHROPIC, source


def _this_runs_url(settings: Settings, env: Env, variable: str) -> tuple[str | None, str]:
    """The setting of `enable` does not count where this shell's key is meant for another place."""
    record = None
    with contextlib.suppress(CtxsnipError):  # a damaged record must not stop a run
        record = Installed.in_use(folder_of("claude", env))
    ignored = record.url if record and not record.is_meant_in(env) else None
    return _given_url(settings, env, variable, ignored)


def _given_url(settings: Settings, env: Env, variable: str, ignored: str | None = None) -> tuple[str | None, str]:
    layers = [layer for layer in settings.setting(variable) if layer.env[variable] != ignored]
    if is_on(env.get("CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST")):
        layers = [layer for layer in layers if layer.kind == "environment"]
    if not layers:
        return None, UNSET
    source = f"{variable} in {layers[-1].name}"
    if not layers[-1].env[variable].strip():
        return None, source
    url = network.checked(layers[-1].env[variable], source)
    return network.behind(url, env), "`ctxsnip enable`" if url in stood_for(env) else source


def check_reachable(settings: Settings) -> None:
    """Raise Untouched if the settings leave no place for a proxy that outlasts one run."""
    if cloud := claude_cloud.chosen(settings):
        raise Untouched(f"on {cloud.name} only `ctxsnip run claude` can be in the path ({cloud.switch} is set)")
    _check_place(settings, BASE_URL)


def _check_place(settings: Settings, variable: str) -> None:
    # On a cloud there are no server-managed settings to lose.
    policy = settings.of_kind("remote") if variable == BASE_URL else None
    if settings.env.get("CLAUDE_CODE_CLIENT_CERT"):
        reason = "ctxsnip cannot present a client certificate (CLAUDE_CODE_CLIENT_CERT is set)"
    elif managed := [layer for layer in settings.setting(variable) if layer.kind == "managed"]:
        reason = f"your organisation sets the base URL, in {managed[-1].name}"
    elif (servers := claude_settings.MANAGED / "managed-mcp.json").exists():
        reason = f"your organisation allows only the MCP servers in {servers}"
    elif policy and policy.content and not settings.setting(BASE_URL):
        reason = f"any other base URL would switch off your organisation's server-managed settings ({policy.name})"
    else:
        return
    raise Untouched(reason, would_use_upstream=True)


def _check_command_line(start: Start) -> None:
    command = start.args[0] if start.args else ""
    if command in _HOUSEKEEPING or command in ("-h", "--help", "-v", "--version"):
        raise Untouched
    # With --print, a bare word is the prompt.
    words = (
        [arg for arg in start.args if arg.startswith("-")] if flags.given(start.args, "-p", "--print") else start.args
    )
    if word := flags.given(words, *_DETACHED):
        reason = f"sessions of `{word}` outlive this command (`ctxsnip enable claude` covers them)"
        raise Untouched(reason, would_use_upstream=True)
    if word := flags.given(words, *_ELSEWHERE):
        raise Untouched(f"`{word}` does not work through a local proxy", would_use_upstream=True)


def _check_trust(settings: Settings, names: Iterable[str]) -> None:
    """A cloned repository must not redirect the user's key before Claude Code has asked whether to trust it."""
    for variable in names:
        for layer in settings.setting(variable):
            if layer.kind in ("project", "local") and not settings.trusted:
                reason = f"{layer.name} sets {variable}, and you have not yet told Claude Code to trust this folder"
                raise Untouched(reason, would_use_upstream=True)


def _settings_flag(settings: Settings, env: Env, folder: Path, private: Path, *, secret: bool) -> str | None:
    """Return a value for --settings, which beats the user's files. Only the last one counts, so theirs is merged in."""
    theirs = settings.of_kind("flag")
    file = theirs.file if theirs else None
    merged = {**theirs.content, "env": {**theirs.env, **env}} if theirs else {"env": env}
    if not (file or secret):
        return json.dumps(merged)
    overridden = any(layer.kind != "environment" for name in env for layer in settings.setting(name))
    if file and file.is_file() and not overridden:  # a pipe cannot be read again
        return None
    if theirs:
        merged |= _anchored_permissions(theirs, file.parent if file else folder)
    # Their file may hold a key, as may our base URL, and other users can read a command line.
    copy = private / "settings.json"
    copy.touch(0o600)
    copy.write_text(json.dumps(merged))
    return str(copy)


def _anchored_permissions(layer: Layer, folder: Path) -> Json:
    """`Read(/path)` is relative to its file. In a copy elsewhere it would no longer protect anything."""
    permissions = layer.content.get("permissions")
    if not isinstance(permissions, dict):
        return {}
    prefix = re.sub(r"[*?\[\]]", r"\\\g<0>", folder.resolve().as_posix().strip("/"))

    def anchor(rule: str) -> str:
        return re.sub(r"^(Read|Edit|Write)\(/(?!/)", lambda found: f"{found[1]}(//{prefix}/", rule)

    lists = (kind for kind in ("allow", "ask", "deny") if isinstance(permissions.get(kind), list))
    return {"permissions": {**permissions, **{kind: [anchor(str(r)) for r in permissions[kind]] for kind in lists}}}
