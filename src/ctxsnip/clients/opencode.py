"""OpenCode. It can switch providers at any moment, so each gets a route of its own."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ctxsnip.clients import flags, network, plugins
from ctxsnip.clients.plan import Command, Env, Interactive, Plan, Start, Untouched
from ctxsnip.core.codec import Json
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.windows import ENDLESS, Chosen
from ctxsnip.transcripts.places import opencode_database

if TYPE_CHECKING:
    from ctxsnip.proxy.config import Sender

_INLINE = "OPENCODE_CONFIG_CONTENT"
_TUI_CONFIG = "OPENCODE_TUI_CONFIG"
_UNATTENDED = ("run", "serve", "web", "acp")
_QUESTIONS = (("debug", "config"), ("models", "--verbose"))
_HOUSEKEEPING = (
    "agent", "auth", "completion", "db", "debug", "export", "github", "import", "mcp", "models", "plug", "plugin",
    "providers", "session", "stats", "uninstall", "upgrade", "-h", "--help", "-v", "--version",
)  # fmt: skip
# The SDK packages that speak one of our dialects, and the URL that each has built in.
PACKAGES = {
    "@ai-sdk/anthropic": "https://api.anthropic.com/v1",
    "@ai-sdk/openai": "https://api.openai.com/v1",
    "@ai-sdk/openai-compatible": "",
    "@ai-sdk/cerebras": "https://api.cerebras.ai/v1",
    "@ai-sdk/groq": "https://api.groq.com/openai/v1",
    "@ai-sdk/mistral": "https://api.mistral.ai/v1",
    "@ai-sdk/togetherai": "https://api.together.xyz/v1",
    "@ai-sdk/xai": "https://api.x.ai/v1",
    "@openrouter/ai-sdk-provider": "https://openrouter.ai/api/v1",
}
_URL_VARIABLES = {"@ai-sdk/anthropic": "ANTHROPIC_BASE_URL", "@ai-sdk/openai": "OPENAI_BASE_URL"}
# Their plugins work out the URL from the login, and a configured one would override that.
OWN_TRANSPORT = ("github-copilot", "azure", "amazon-bedrock", "google-vertex", "cloudflare-ai-gateway", "gitlab")
# The room that it keeps for a reply, at most: in a model's whole window, and in one for input alone.
_LONGEST_REPLY, _RESERVED = 32_000, 20_000


def plan(start: Start) -> Plan:
    first = start.args[0] if start.args else ""
    if first in _HOUSEKEEPING:
        raise Untouched
    if first == "attach" or flags.given(start.args, "--attach"):
        reason = "the conversation runs in the server (start that with `ctxsnip run -- opencode serve`)"
        raise Untouched(reason, would_use_upstream=True)
    inline = _inline_config(start)
    project = replace(start, folder=_project(start))
    config, models = _ask(project)
    chosen = (flags.last(start.args, "-m", "--model") or config.get("model") or "").partition("/")[0]
    configured = _bases(config, models, start)
    bases = dict(configured)
    if start.upstream:
        chosen = chosen or _only_provider(config)
        bases.pop(chosen, None)
    elif chosen in bases and bases[chosen] is None:
        raise Untouched(f"OpenCode's provider {chosen!r} does not use a plain base URL in a dialect that we speak")
    routes, paths = {}, {chosen: "/v1"} if start.upstream else {}
    for number, (name, base) in enumerate(bases.items()):
        if base:
            route = f"{number}-{re.sub(r'[^A-Za-z0-9]', '-', name)}"
            # The /v1 stays in sight, because OpenCode's ChatGPT login redirects by that path.
            routes[route] = base.removesuffix("/v1")
            paths[name] = f"/to/{route}{base.removeprefix(routes[route])}"

    def command(url: str, _private: Path) -> Command:
        ours = {"provider": {name: {"options": {"baseURL": url + path}} for name, path in paths.items()}, **tools(url)}
        env = {_INLINE: json.dumps(_merged(inline, ours), ensure_ascii=False), **network.direct_to_loopback(start.env)}
        return Command(start.args, env)

    source = "--upstream" if start.upstream else "its configuration"
    # A request names only the model. Where providers share a name, the chosen one counts, or else the lowest limit.
    limits = [
        (name == chosen, _api(model).get("id", ""), compacts_at(model, config, start.env))
        for name in paths
        for model in models.get(name, ())
    ]
    limits.sort(key=lambda each: (each[0], -(each[2].limit or each[2].window)))
    windows = {model: limit for _, model, limit in limits}
    attended = sys.stdout.isatty() and not flags.given(start.args, *_UNATTENDED)
    interactive = Interactive(partial(_with_plugin, start), ["--session"]) if attended else None
    place_of = partial(_place_of, project, paths)
    moved = _moved(project, configured, place_of)
    return Plan(
        "opencode",
        command,
        start.upstream,
        routes,
        source,
        windows=windows,
        interactive=interactive,
        moved=moved,
        place_of=place_of,
    )


def _bases(config: Json, models: Mapping[str, list[Json]], start: Start) -> dict[str, str | None]:
    return {name: _base_url(name, [*map(_api, listed)], config, start) for name, listed in models.items()}


def _place_of(start: Start, paths: Mapping[str, str], sender: "Sender") -> tuple[str, Path]:
    """Return a request's provider, and its session's folder."""
    name = next((name for name, path in paths.items() if sender.path.startswith(f"{path}/")), "")
    return name, _folder_of(sender.session, start.env) or start.folder


def _moved(
    start: Start, before: Mapping[str, str | None], place_of: "Callable[[Sender], tuple[str, Path]]"
) -> "Callable[[Sender], str]":
    """Each session has the configuration of its own folder, and OpenCode may read that again."""
    used: set[str] = set()

    def moved(sender: "Sender") -> str:
        name, folder = place_of(sender)
        # Asking takes seconds, so a provider's first key in the folder of the start is taken on trust.
        is_usual = name not in used and folder.resolve() == start.folder.resolve()
        if before.get(name) and not is_usual:
            now = _bases(*_ask(replace(start, folder=folder)), start)
            if now.get(name, before[name]) != before[name]:
                return f"that of the provider {name!r} in {folder}"
        used.add(name)
        return ""

    return moved


def _folder_of(session: str, env: Env) -> Path | None:
    import sqlite3

    with suppress(sqlite3.Error), closing(sqlite3.connect(opencode_database(env), uri=True)) as database:
        for (folder,) in database.execute("SELECT directory FROM session WHERE id = ?", [session]):
            if folder and Path(folder).is_dir():
                return Path(folder)
    return None


def tools(url: str) -> Json:
    """Return the configuration that declares and allows snip and recall."""
    return {
        "mcp": {"ctxsnip": {"type": "remote", "url": f"{url}/mcp", "oauth": False, "enabled": True}},
        "permission": {"ctxsnip_snip": "allow", "ctxsnip_recall": "allow"},
    }


def _with_plugin(start: Start, command: Command, folder: Path) -> Command:
    env = {**command.env, plugins.OPENCODE_ADDRESS: str(folder / plugins.ADDRESS)}
    # It adds to the user's other tui.json files, but there is only one such variable, and theirs comes first.
    if not start.env.get(_TUI_CONFIG):
        (config := folder / "tui.json").write_text(json.dumps({"plugin": [plugins.opencode_entry(folder)]}))
        env[_TUI_CONFIG] = str(config)
    return Command(command.args, env)


def _api(model: Json) -> Json:
    return model.get("api") or {}


def compacts_at(model: Json, config: Json, env: Env) -> Chosen:
    limit, compaction = model.get("limit") or {}, config.get("compaction") or {}
    switched_off = env.get("OPENCODE_DISABLE_AUTOCOMPACT", "").lower() in ("1", "true")
    if switched_off or compaction.get("auto") is False or not limit.get("context"):
        return ENDLESS
    reply = min(limit.get("output") or _LONGEST_REPLY, _LONGEST_REPLY)
    if limit.get("input"):
        return Chosen(limit=int(limit["input"] - compaction.get("reserved", min(reply, _RESERVED))))
    return Chosen(limit=int(limit["context"] - reply))


def _only_provider(config: Json) -> str:
    names: list[str] = list(config.get("provider") or ())
    if len(names) != 1:
        raise CtxsnipError("--upstream replaces the URL of one provider. Name it: opencode --model PROVIDER/MODEL.")
    return names[0]


def _base_url(name: str, apis: list[Json], config: Json, start: Start) -> str | None:
    """Return the one URL that all of a provider's models use. With any doubt the provider is left alone."""
    spoken = [api for api in apis if api.get("npm") in PACKAGES]
    if name.startswith(OWN_TRANSPORT) or not spoken:
        return None
    options = (config.get("provider") or {}).get(name, {}).get("options") or {}
    urls = {options.get("baseURL") or api.get("url") or _built_in_url(api.get("npm", ""), start) for api in apis}
    url = urls.pop()
    # OpenCode fills in ${VARIABLES} later, and prints secrets as stars.
    if urls or not re.match(r"https?://(?!.*(\$\{|\*\*\*))", url):
        return None
    url = network.checked(url, f"OpenCode's provider {name!r}")
    return network.behind(url, start.env) or PACKAGES[spoken[0]["npm"]]


def _built_in_url(package: str, start: Start) -> str:
    return start.env.get(_URL_VARIABLES.get(package, "")) or PACKAGES.get(package, "")


def _inline_config(start: Start) -> Json:
    try:
        config = json.loads(start.env.get(_INLINE) or "{}")
    except ValueError:
        config = None
    if not isinstance(config, dict):
        raise CtxsnipError(f"ctxsnip adds to {_INLINE}, so it must be a JSON object, without comments.")
    if isinstance(config.get("permission"), str):
        config["permission"] = {"*": config["permission"]}
    return config


def _merged(theirs: object, ours: object) -> object:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return {**theirs, **{key: _merged(theirs.get(key), value) for key, value in ours.items()}}
    return ours


def _ask(start: Start) -> tuple[Json, dict[str, list[Json]]]:
    """Have OpenCode resolve its many sources of configuration: the result, and each usable provider's models."""
    with ThreadPoolExecutor() as pool:
        asked = {question: pool.submit(_output, start, question) for question in _QUESTIONS}
    # On its first start, two at once collide in creating its database, so the loser is asked again.
    config, listing = (
        _output(start, each) if answer.exception() else answer.result() for each, answer in asked.items()
    )
    models: dict[str, list[Json]] = {}
    for model in listing:
        models.setdefault(model.get("providerID", ""), []).append(model)
    return config[-1] if config else {}, models


def _project(start: Start) -> Path:
    """The folder that OpenCode will work in, whose configuration counts."""
    if (session := flags.last(start.args, "-s", "--session")) and (own := _folder_of(session, start.env)):
        return own
    if "run" in flags.split(start.args)[0]:
        return start.folder / (flags.last(start.args, "--dir") or "")
    takes_value = ("-m", "--model", "-s", "--session", "--prompt", "--agent", "--port", "--hostname", "--log-level")
    word = next((arg for arg in flags.without(start.args, *takes_value) if not arg.startswith("-")), "")
    named = word not in ("serve", "web", "acp", "pr") and (start.folder / word).is_dir()
    return start.folder / word if named else start.folder


def _output(start: Start, args: tuple[str, ...]) -> list[Json]:
    """Return the indented JSON objects that a subcommand prints."""
    command = [start.program, *args, *(["--pure"] if flags.given(start.args, "--pure") else [])]
    env = {**start.env, "PWD": str(start.folder)}
    try:
        # A file, because OpenCode can exit before a pipe has taken all of a long listing.
        with tempfile.TemporaryFile() as out:
            subprocess.run(
                command, cwd=start.folder, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.DEVNULL,
                check=True, timeout=120,
            )  # fmt: skip
            out.seek(0)
            return [json.loads(text) for text in re.findall(rb"(?ms)^\{\r?$.*?^\}", out.read())]
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        reason = f"`opencode {' '.join(args)}` failed, so its providers are unknown"
        raise Untouched(reason, would_use_upstream=True) from error
