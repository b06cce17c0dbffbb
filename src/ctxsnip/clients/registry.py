"""Which module serves which program."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ctxsnip.clients import claude, codex, network, opencode, program
from ctxsnip.clients.plan import Plan, Start
from ctxsnip.proxy.config import ProxyConfig

CLIENTS: dict[str, Callable[[Start], Plan]] = {"claude": claude.plan, "codex": codex.plan, "opencode": opencode.plan}


def plan_for(start: Start) -> Plan:
    upstream = start.upstream and network.checked(start.upstream, "--upstream")
    return CLIENTS.get(Path(start.program).stem.lower(), program.plan)(replace(start, upstream=upstream))


def configured(config: ProxyConfig, plan: Plan) -> ProxyConfig:
    # A client that has our tools declares them, and the programs that it starts do not.
    return replace(config, upstream=plan.upstream, routes=plan.routes, only_declared=plan.has_tools, client=plan.client)
