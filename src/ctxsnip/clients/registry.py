"""Which module serves which program. Any other gets the base-URL variables that the providers' SDKs read."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ctxsnip.clients import claude, codex, network, opencode
from ctxsnip.clients.plan import UNSET, Command, Plan, Start
from ctxsnip.core.windows import Fixed
from ctxsnip.proxy.config import ProxyConfig

CLIENTS: dict[str, Callable[[Start], Plan]] = {"claude": claude.plan, "codex": codex.plan, "opencode": opencode.plan}
# Each variable, the ones that say where it leads today, and what its readers expect at the end of a base URL.
_VARIABLES = {
    "ANTHROPIC_BASE_URL": (("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"), ""),
    "ANTHROPIC_API_BASE": (("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"), ""),
    "OPENAI_BASE_URL": (("OPENAI_BASE_URL", "OPENAI_API_BASE"), "/v1"),
    "OPENAI_API_BASE": (("OPENAI_API_BASE", "OPENAI_BASE_URL"), "/v1"),
}


def plan_for(start: Start) -> Plan:
    upstream = start.upstream and network.checked(start.upstream, "--upstream")
    return CLIENTS.get(Path(start.program).stem.lower(), _any_program)(replace(start, upstream=upstream))


def configured(config: ProxyConfig, plan: Plan) -> ProxyConfig:
    # A client that has our tools declares them, and the programs that it starts do not.
    return replace(
        config,
        upstream=plan.upstream,
        routes=plan.routes,
        only_declared=plan.has_tools,
        cloud=plan.cloud,
        signer=plan.signer,
        profile_models=plan.profile_models,
        aws_region=plan.aws_region,
        client=plan.client,
        client_windows=Fixed(plan.windows),
    )


def _any_program(start: Start) -> Plan:
    routes, paths, sources = {}, {}, set()
    for variable, (known, suffix) in _VARIABLES.items():
        paths[variable] = suffix
        name = next((each for each in known if start.env.get(each)), None)
        if name and not start.upstream and (base := network.behind(network.checked(start.env[name], name), start.env)):
            route = name.lower().replace("_", "-")
            routes[route], paths[variable] = base, f"/to/{route}"
            sources.add(name)

    def command(url: str, _private: Path) -> Command:
        env = {variable: url + path for variable, path in paths.items()}
        return Command(start.args, {**env, "CTXSNIP_MCP_URL": f"{url}/mcp", **network.direct_to_loopback(start.env)})

    source = "--upstream" if start.upstream else " or ".join(sorted(sources)) or UNSET
    return Plan(Path(start.program).name, command, start.upstream, routes, source, has_tools=False)
