"""One client's checks, in the order in which a request meets each thing."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ctxsnip.clients import network
from ctxsnip.clients.claude_settings import BASE_URL, Settings
from ctxsnip.clients.doctor import machine, tap
from ctxsnip.clients.doctor.findings import Finding, note, ok, problem
from ctxsnip.clients.doctor.provider import Provider
from ctxsnip.clients.doctor.tap import PROMPT, NothingSent, Sent
from ctxsnip.clients.plan import Env, Plan, Start, Untouched
from ctxsnip.clients.registry import CLIENTS, configured, plan_for
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import ProxyConfig


@dataclass(frozen=True)
class Target:
    # A coding agent, or "anthropic" or "openai" for a program that uses that SDK's variables.
    client: str
    upstream: str | None = None
    model: str | None = None
    # For "openai": the program calls Responses, and not Chat Completions.
    responses: bool = False
    sign_aws: bool = False


@dataclass(frozen=True)
class Found:
    """A request as the client sends it, the proxy that it would meet, and in words where its base URL is set."""

    sent: Sent
    config: ProxyConfig
    source: str


def checkup(target: Target, may_spend: Callable[[str], bool], *, insist: bool) -> Iterator[Finding]:
    for each in discover(target):
        if isinstance(each, Found):
            config = replace(each.config, only_declared=True)
            yield from Provider(target.client, each.sent, config, each.source).check(may_spend, insist=insist)
        else:
            yield each


def discover(target: Target) -> Iterator[Finding | Found]:
    """Nothing goes to the provider. The last thing yielded is what was found, or what prevents that."""
    client, upstream, model = target.client, target.upstream, target.model
    program = shutil.which(client) if client in CLIENTS else client
    if program is None:
        yield problem(f"{client} is not on the PATH.", "Install it, or add its folder to the PATH.")
        return
    start = Start(program, [], dict(os.environ), Path.cwd(), upstream, target.sign_aws)
    try:
        if client in CLIENTS:
            yield from machine.always_on(client, start.env)
        if client == "claude":
            yield from _claude(start)
        start = tap.trial(start, client, model) if client in CLIENTS else start
        plan = plan_for(start)
    except Untouched as reason:
        yield problem(f"ctxsnip cannot be in the path: {reason}.", f"Change that, or use {client} without ctxsnip.")
        return
    if plan.cloud:
        text = f"`ctxsnip run {client}` puts ctxsnip in the path to {plan.cloud}, but `doctor` sends nothing there."
        yield note(text, "Start a conversation, and look at it with `ctxsnip stats`.")
        return
    yield from machine.http_proxies(
        {name: value for name, value in plan.network.items() if start.env.get(name) != value}
    )
    os.environ.update(plan.network)
    config = configured(ProxyConfig(store=":memory:"), plan)
    try:
        sent = tap.first_request(start, plan, config) if client in CLIENTS else _as_the_sdk(start, plan, target)
    except NothingSent as words:
        said = f" It said: {words}" if str(words) else ""
        yield problem(f"{client} sent no request through ctxsnip.{said}", f"Check that plain `{client}` is logged in.")
        return
    if sent.handled:
        yield ok(f"{client}'s requests pass through ctxsnip, with snip and recall declared.")
    elif client in CLIENTS:
        text = f"{client}'s requests pass through ctxsnip, but without snip and recall, so nothing will be cut."
        yield problem(text, "Remove whatever denies them, or the MCP server ctxsnip, in its settings.")
    if client in ("claude", "anthropic") and not upstream:
        yield from _doubled(plan)
    yield Found(sent, config, plan.source)


def _claude(start: Start) -> Iterator[Finding]:
    yield from machine.claude_settings(start)
    settings = Settings(start)
    if not settings.trusted and any(layer.kind in ("project", "local") for layer in settings.setting(BASE_URL)):
        text = "This project sets a base URL, which is not tried until you have told Claude Code to trust the folder."
        yield note(text)


def _doubled(plan: Plan) -> Iterator[Finding]:
    """Anthropic's clients add /v1 themselves. We forgive that in an upstream, and they do not."""
    if plan.upstream and plan.upstream.endswith("/v1") and BASE_URL in plan.source:
        text = f"Without ctxsnip, {network.shown(plan.upstream)} would get a doubled /v1."
        yield problem(text, f"Take /v1 off the end of {plan.source}.")


def _as_the_sdk(start: Start, plan: Plan, target: Target) -> Sent:
    env, headers = start.env, {"content-type": "application/json", "user-agent": "ctxsnip-doctor"}
    paths: Env = plan.command("", Path()).env
    body = {"model": target.model, "input" if target.responses else "messages": [{"role": "user", "content": PROMPT}]}
    if start.program == "openai":
        endpoint = "/responses" if target.responses else "/chat/completions"
        path, token = paths["OPENAI_BASE_URL"] + endpoint, env.get("OPENAI_API_KEY")
    else:
        path, token = paths["ANTHROPIC_BASE_URL"] + "/v1/messages", env.get("ANTHROPIC_AUTH_TOKEN")
        headers["anthropic-version"] = "2023-06-01"
        headers |= {"x-api-key": key.strip()} if (key := env.get("ANTHROPIC_API_KEY")) else {}
    headers |= {"authorization": f"Bearer {token.strip()}"} if token else {}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise CtxsnipError("The key holds a line break or another character that no key has. Copy it again.")
    return Sent(path, headers, body if start.program == "openai" else {**body, "max_tokens": 16})
