"""The Claude Agent SDK: `query(prompt=..., options=wrap(options))`, and `ClaudeSDKClient` alike.

The SDK runs Claude Code in another process, so this starts a private proxy, as `ctxsnip run` does.
"""

import atexit
import json
import logging
import os
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Unpack

from ctxsnip.adapters.conversations import needing
from ctxsnip.clients import claude, flags, network
from ctxsnip.clients.plan import Plan, Start, Untouched
from ctxsnip.clients.registry import configured
from ctxsnip.conversation.keywords import ProxyKeywords, setup_of
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.ids import digest
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import Proxy, running
from ctxsnip.session import Session

with needing("claude-agent-sdk"):
    from claude_agent_sdk import ClaudeAgentOptions

_log = logging.getLogger("ctxsnip")
_lock = threading.Lock()
_until_exit = ExitStack()
# One proxy for each upstream and choice of settings, with a private folder.
_proxies: list[tuple[Proxy, Path]] = []


def wrap(options: ClaudeAgentOptions | None = None, **settings: Unpack[ProxyKeywords]) -> ClaudeAgentOptions:
    """Return a copy of the options that goes through ctxsnip. If none can, log why and return them as given."""
    options, setup = options or ClaudeAgentOptions(), setup_of(settings, ProxyKeywords.__annotations__, "claude")
    start = _start(options)
    try:
        plan = claude.plan(start)
        _check_network(plan)
    except Untouched as reason:
        _log.warning(f"{reason}, so the agent runs without ctxsnip.")
        return options
    config = ProxyConfig(options=setup.options, hooks=setup.hooks, store=settings.get("store"), project=setup.project)
    url, private = _proxy(configured(config, plan))
    private /= digest([start.args, str(start.folder)])
    private.mkdir(exist_ok=True)
    command = plan.command(url, private)
    servers: Any = {"ctxsnip": claude.mcp_server(url)}
    extra = {name: value for name, value in options.extra_args.items() if name != "settings"}
    if isinstance(options.mcp_servers, dict):
        servers = options.mcp_servers | servers
    else:  # a file, to which a second flag adds
        servers, extra["mcp-config"] = options.mcp_servers, json.dumps({"mcpServers": servers})
    return replace(
        options,
        env={**options.env, **command.env, **network.for_nested_runs(plan, url, start.env)},
        settings=flags.last(command.args, "--settings"),
        mcp_servers=servers,
        allowed_tools=list(dict.fromkeys([*options.allowed_tools, *claude.TOOLS])),
        extra_args=extra,
    )


def session(options: ClaudeAgentOptions, session_id: str) -> Session:
    """Return the `Session` of an agent that ran with these options, from `wrap`. Raises NoSuchConversation."""
    given = json.dumps([options.env, options.mcp_servers, options.extra_args], default=str)
    with _lock:
        proxy = next((each for each, _ in _proxies if f"{each.url}/" in given), None)
    if proxy is None:
        raise CtxsnipError("`session` needs the options that `wrap` returned, and these do not go through ctxsnip.")
    config = proxy.config
    hooks = {each.name: getattr(config.hooks, each.name) for each in fields(config.hooks)}
    return Session.resume(session_id, store=proxy.store, options=config.options, client=config.client, **hooks)


def _start(options: ClaudeAgentOptions) -> Start:
    """Return as much of the SDK's command line as decides where requests go, and when it compacts."""
    args = ["--print"]
    if options.setting_sources is not None:
        args.append(f"--setting-sources={','.join(options.setting_sources)}")
    elif options.skills is not None:
        args.append("--setting-sources=user,project")
    if given := options.extra_args.get("settings") or options.settings:
        args.append(f"--settings={given}")
    if window := options.extra_args.get("autocompact"):
        args.append(f"--autocompact={window}")
    return Start("claude", args, {**os.environ, **options.env}, Path(options.cwd or ".").absolute())


def _check_network(plan: Plan) -> None:
    """The proxy lives in this process, and must not reach the provider by another way than the agent would."""
    for name, value in plan.network.items():
        if value != os.environ.get(name) and name.lower() != "no_proxy":
            raise Untouched(f"{name} is set for the agent but not in this program's own environment")


def _proxy(config: ProxyConfig) -> tuple[str, Path]:
    with _lock:
        if not _proxies:
            atexit.register(_until_exit.close)
        if not any(known.config == config for known, _ in _proxies):
            proxy = _until_exit.enter_context(running(config, _log.warning))
            folder = _until_exit.enter_context(tempfile.TemporaryDirectory(prefix="ctxsnip-"))
            _proxies.append((proxy, Path(folder)))
        return next((known.url, folder) for known, folder in _proxies if known.config == config)
