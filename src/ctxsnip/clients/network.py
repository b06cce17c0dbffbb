"""Base URLs, and the variables that decide how a program reaches one."""

import json
from urllib.parse import urlsplit

from ctxsnip.clients.always_on.record import BEHIND, enclosing, stood_for
from ctxsnip.clients.plan import Env, Plan
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.network import exempt_hosts

PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy")
NETWORK_VARIABLES = (*PROXY_VARIABLES, "NO_PROXY", "no_proxy", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")


def checked(url: object, source: str) -> str:
    try:
        parts = urlsplit(url.strip()) if isinstance(url, str) else None
        if parts and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.geturl().rstrip("/")
    except ValueError:
        pass
    # The value is not shown: what is in the wrong variable may be a key.
    raise CtxsnipError(f"The base URL from {source} is not a URL. It should look like https://gateway.example.com.")


def shown(url: str) -> str:
    """Return the URL without the parts that may hold a credential."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def direct_to_loopback(env: Env) -> dict[str, str]:
    """Return the variables that keep a client from sending its requests for us to an HTTP proxy."""
    listed = exempt_hosts(env)
    if not any(env.get(name) for name in PROXY_VARIABLES) or "*" in listed:
        return {}
    hosts = ",".join(dict.fromkeys([*listed, "127.0.0.1"]))
    return {name: hosts for name in ("NO_PROXY", "no_proxy") if env.get(name, env.get(name.swapcase())) != hosts}


def for_nested_runs(plan: Plan, url: str, env: Env) -> dict[str, str]:
    routes = {f"{url}/to/{name}": base for name, base in plan.routes.items()}
    return {BEHIND: json.dumps({**enclosing(env), **routes, url: plan.upstream})}


def behind(url: str, env: Env) -> str | None:
    """Return the URL, or what it stands for if it is an enclosing run's or `enable`'s. None is the provider."""
    for prefix, base in (stood_for(env) | enclosing(env)).items():
        if url in (prefix, prefix + "/v1"):
            return base and (base if url == prefix else base.removesuffix("/v1") + "/v1")
    return url
