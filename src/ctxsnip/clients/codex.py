"""Codex."""

import contextlib
import json
import re
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ctxsnip.clients import flags, network, plugins
from ctxsnip.clients.always_on.toml_text import inline
from ctxsnip.clients.plan import UNSET, Command, Env, Interactive, Plan, Start, Untouched
from ctxsnip.core.codec import Json
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.windows import ByModel, Chosen
from ctxsnip.prices.clients import CODEX_SHARE

if TYPE_CHECKING:
    from ctxsnip.proxy.config import Sender

SYSTEM = Path("/etc/codex")

_BEDROCK = "amazon-bedrock"
LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}
_HOUSEKEEPING = (
    "archive", "completion", "debug", "delete", "doctor", "exec-server", "features", "help", "login", "logout", "mcp",
    "migrate-nfs-db", "migrate-rollouts", "plugin", "sandbox", "unarchive", "update", "-h", "--help", "-V", "--version",
)  # fmt: skip
_UNATTENDED = ("exec", "e", "review", "app-server", "mcp-server")
_DETACHED = ("agents", "queue", "remote-control")

Layers = list[tuple[str, Json]]


def plan(start: Start) -> Plan:
    first = start.args[0] if start.args else ""
    if first in _HOUSEKEEPING:
        raise Untouched
    if word := first if first in _DETACHED else flags.given(start.args, "--remote", "--cloud"):
        raise Untouched(f"with `{word}` the conversation runs in another process", would_use_upstream=True)
    layers = list(layers_of(start))
    chosen, source, bases = providers(start, layers)
    # One override can hold a name with a dot, but a second would replace it.
    bases = {name: base for name, base in bases.items() if name == chosen or "." not in name}
    routes, paths = {}, dict.fromkeys(bases, "/v1")
    for number, (provider, base) in enumerate(bases.items()):
        if base:
            # The host stays in our URL, because that is how Codex recognises Azure.
            name = re.sub(r"[^\w.-]", "-", f"{number}-{urlsplit(base).hostname}")
            routes[name], paths[provider] = base, f"/to/{name}"

    def command(url: str, _private: Path) -> Command:
        overrides = [f"mcp_servers.ctxsnip={inline(mcp_server(url))}"]
        env = network.direct_to_loopback(start.env)
        for provider, path in paths.items():
            if provider in LOCAL_PORTS:
                env["CODEX_OSS_BASE_URL"] = url + path
            elif "." in provider:  # which a key's path cannot spell
                overrides.append(f'model_providers={{{json.dumps(provider)}={{base_url="{url}{path}"}}}}')
            else:
                overrides.append(f'{".".join(base_key(provider))}="{url}{path}"')
        return Command(_overridden(start.args, overrides), env)

    def with_plugin(command: Command, folder: Path) -> Command:
        # The hooks of its files add up, but those of its flags replace each other.
        given = [layer for layer in layers if layer[0] == "-c"]
        overrides = []
        for event, ours in plugins.codex_hooks().items():
            theirs = _look_up(given, "hooks", event)[0] or []
            if isinstance(theirs, list):  # Codex itself says what is wrong with anything else
                overrides.append(f"hooks.{event}={inline([*theirs, *ours])}")
        env = {**command.env, plugins.CODEX_ADDRESS: str(folder / plugins.ADDRESS)}
        return Command(_overridden(command.args, overrides), env)

    attended = sys.stdout.isatty() and not flags.given(start.args, *_UNATTENDED)
    interactive = Interactive(with_plugin, ["resume"]) if attended else None
    moved = _moved(start, layers, paths)
    return Plan(
        "codex", command, start.upstream, routes, source, windows=windows(layers), interactive=interactive, moved=moved
    )


def _moved(start: Start, first: Layers, paths: Mapping[str, str]) -> "Callable[[Sender], str]":
    """Codex reads its configuration again for each new thread."""

    def named(provider: str, layers: Layers) -> str | None:
        with contextlib.suppress(CtxsnipError):  # --upstream may stand in for one that is wrong
            return _base_url(provider, layers, start.env)[0]
        return None

    before = {provider: named(provider, first) for provider in paths}

    def moved(sender: "Sender") -> str:
        now = list(layers_of(start))
        asked = (provider for provider, path in paths.items() if sender.path.startswith(f"{path}/"))
        changed = next((provider for provider in asked if named(provider, now) != before[provider]), None)
        return f"{'.'.join(base_key(changed))} in Codex's configuration" if changed else ""

    return moved


def providers(start: Start, layers: Layers) -> tuple[str, str, dict[str, str | None]]:
    """Return the chosen provider, what sets its base URL, and each provider's base URL."""
    chosen = _provider(start, layers)
    base, source = (None, "--upstream") if start.upstream else _base_url(chosen, layers, start.env)
    bases = {chosen: base}
    # A resumed session or a subagent may use another provider. Only the chosen one may use --upstream.
    for other in ["openai", *(name for _, content in layers for name in _table(content, "model_providers"))]:
        with contextlib.suppress(CtxsnipError):
            base = _base_url(other, layers, start.env)[0]
            plain = not other.startswith((_BEDROCK, *LOCAL_PORTS))
            if plain and (base or (other == "openai" and not start.upstream)):
                bases.setdefault(other, base)
    return chosen, source, bases


def mcp_server(url: str) -> Json:
    # Without both of `omit_tools_from`, the default model reaches the tools only from inside its `exec` tool.
    direct = ["deferred", "code_mode"]
    return {"url": f"{url}/mcp", "required": True, "default_tools_approval_mode": "approve", "omit_tools_from": direct}


def _overridden(args: Sequence[str], overrides: Sequence[str]) -> list[str]:
    options, rest = flags.split(args)
    # The last override of a key wins.
    return [*options, *(word for each in overrides for word in ("-c", each)), *rest]


def windows(layers: Layers) -> ByModel:
    """Return the window that the user has set, or the one that goes with their limit for compacting."""
    window, limit = (_look_up(layers, key)[0] for key in ("model_context_window", "model_auto_compact_token_limit"))
    sizes = [round(size / share) for size, share in ((window, 1), (limit, CODEX_SHARE)) if isinstance(size, int)]
    return {"": Chosen(min(sizes))} if sizes and min(sizes) > 0 else {}


def base_key(provider: str) -> tuple[str, ...]:
    return ("openai_base_url",) if provider == "openai" else ("model_providers", provider, "base_url")


def _table(content: Json, key: str) -> Json:
    table = content.get(key)
    return table if isinstance(table, dict) else {}


def _provider(start: Start, layers: Layers) -> str:
    if flags.given(start.args, "--oss"):
        local = flags.last(start.args, "--local-provider") or _look_up(layers, "oss_provider")[0]
        if local is None:
            raise CtxsnipError("Add --local-provider ollama or lmstudio, so that ctxsnip knows which server is meant.")
        return str(local)
    provider = str(_look_up(layers, "model_provider")[0] or "openai")
    if provider.startswith(_BEDROCK):
        raise Untouched("Codex talks to Amazon Bedrock directly")
    if provider not in ("openai", *LOCAL_PORTS) and _look_up(layers, "model_providers", provider)[0] is None:
        raise Untouched(f"Codex's configuration does not define the provider {provider!r}", would_use_upstream=True)
    return provider


def _base_url(provider: str, layers: Layers, env: Env) -> tuple[str | None, str]:
    """None leaves it to the proxy, which tells a ChatGPT login from an API key by each request's headers."""
    if provider in LOCAL_PORTS:
        default = f"http://localhost:{env.get('CODEX_OSS_PORT') or LOCAL_PORTS[provider]}/v1"
        url, source = env.get("CODEX_OSS_BASE_URL") or default, f"the provider {provider}"
    else:
        url, where = _look_up(layers, *base_key(provider))
        source = f"{'.'.join(base_key(provider))} in {where}"
    return (network.behind(network.checked(url, source), env), source) if url else (None, UNSET)


def _look_up(layers: Layers, *path: str) -> tuple[Any, str]:
    for name, content in reversed(layers):
        value: Any = content
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value, name
    return None, ""


def home(env: Env) -> Path:
    return Path(env.get("CODEX_HOME") or Path.home() / ".codex")


def layers_of(start: Start) -> Iterator[tuple[str, Json]]:
    """From the weakest. A project's own file is absent, because Codex lets it choose no provider."""
    yield from _read(SYSTEM / "config.toml")
    if not flags.given(start.args, "--ignore-user-config"):
        yield from _read(home(start.env) / "config.toml")
    if profile := flags.last(start.args, "-p", "--profile"):
        yield from _read(home(start.env) / f"{profile}.config.toml")
    for override in flags.values(start.args, "-c", "--config"):
        yield "-c", _parse_override(override)
    for name, content in _read(SYSTEM / "managed_config.toml"):
        if {"model_provider", "model_providers", "openai_base_url"} & content.keys():
            raise Untouched(f"your organisation sets the provider, in {name}", would_use_upstream=True)


def _read(file: Path) -> Iterator[tuple[str, Json]]:
    try:
        yield str(file), tomllib.loads(file.read_text("utf-8-sig"))
    except FileNotFoundError:
        return
    except (OSError, ValueError, RecursionError) as error:
        # Guessing the provider could send its key to another.
        raise Untouched(f"{file} cannot be read ({error})", would_use_upstream=True) from error


def _parse_override(override: str) -> Json:
    path, _, text = override.partition("=")
    try:
        value = tomllib.loads(f"value={text}")["value"]
    except ValueError:
        value = text.strip().strip("\"'")
    *outer, key = path.strip().split(".")
    content = {key: value}
    for key in reversed(outer):
        content = {key: content}
    return content
