"""How a proxy is set up, and where each request goes."""

import ipaddress
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Self
from urllib.parse import urlsplit

from ctxsnip.conversation.keywords import Hooks
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import Options
from ctxsnip.core.windows import FindWindows, Fixed
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.settings.current import Settings
from ctxsnip.settings.layers import is_web_address
from ctxsnip.store.opening import StoreSpec
from ctxsnip.wire.callers import dialect_at
from ctxsnip.wire.clouds import CloudPath, cloud_at

if TYPE_CHECKING:
    from ctxsnip.proxy.signing import Signer

_OPENAI = "https://api.openai.com"
# Where Codex's requests belong under a ChatGPT login.
_CHATGPT = "https://chatgpt.com/backend-api/codex"
_ROUTED = re.compile(r"/to/([^/]+)(/.*)?")
_BEDROCK_RUNTIME = re.compile(r"^https://bedrock-runtime(?=(-fips)?\.[a-z0-9-]+\.amazonaws\.com(/|$))")
_VERTEX_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
_LOCATION = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_VERSIONED = re.compile(r"/v\d+\w*(/|$)")


class UnknownRoute(CtxsnipError):
    pass


class Sender(NamedTuple):
    path: str
    # The credentials in its headers, as one text.
    key: str
    # Its connection's port, and ours.
    ports: tuple[int, int]
    is_claude_code: bool
    # The client's name for its conversation.
    session: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ProxyConfig:
    # With or without /v1. None sends each dialect to its own provider.
    upstream: str | None = None
    # A request to /to/NAME/REST goes to that name's base URL plus /REST.
    routes: Mapping[str, str] = field(default_factory=dict, repr=False)
    host: str = "127.0.0.1"
    port: int = 0
    # In place of those two: the file descriptors of listening sockets that a supervisor has handed down.
    listeners: tuple[int, ...] = ()
    # Leave alone, and do not log, conversations whose client does not declare our tools.
    only_declared: bool = False
    # Declare the tools and answer their calls in the proxy, for clients with no MCP.
    own_tools: bool = False
    client: str = ""
    client_windows: FindWindows = field(default_factory=Fixed)
    project: str = ""
    # From a client's name and its session's, where each session has a project of its own.
    project_of: Callable[[str, str], str] = lambda _client, _session: ""
    # Raises CtxsnipError to keep the sender's key from going on.
    check_caller: Callable[[Sender], None] | None = None
    # As they were at the start. Where there are `settings`, conversations follow those.
    options: Options = field(default_factory=Options)
    settings: Settings | None = None
    hooks: Hooks = field(default_factory=Hooks)
    store: StoreSpec = None
    # What the plugins in the clients must show. Without one they get no answer.
    plugin_secret: str = field(default="", repr=False)
    # The cloud that a run's client is set to, if any. Its token is then not for any dialect's own provider.
    cloud: str = ""
    # Whether the user allows `run` to sign for AWS, and what does so in a run that needs it.
    sign_aws: bool = False
    signer: "Signer | None" = None
    # The region of a run that goes to Bedrock's own endpoint.
    aws_region: str = ""
    # The model behind each Bedrock profile, where the client's settings say.
    profile_models: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: Settings, project: str) -> Self:
        values = settings.values(project)
        return cls(
            upstream=values.get("upstream"),
            own_tools=values.get("own_tools", False),
            sign_aws=values.get("sign_aws", False),
            store=values.get("store"),
            options=settings.options(project),
            settings=settings,
            project=project,
        )

    def __post_init__(self) -> None:
        for url in filter(None, (self.upstream, *self.routes.values())):
            if not is_web_address(url):
                raise CtxsnipError("An upstream must be a URL that begins with http:// or https://.")

    def target(self, path_qs: str, headers: Mapping[str, str]) -> str:
        """Return the URL that a request goes to. Look `headers` up by lower-case names."""
        path, _, query = path_qs.partition("?")
        cloud = cloud_at(path)
        if routed := _ROUTED.fullmatch(path):
            if routed[1] not in self.routes:
                raise UnknownRoute(f"This proxy has no route named {routed[1]!r}.")
            return _joined(_serving(self.routes[routed[1]], cloud), routed[2] or "", query)
        if cloud and not self.upstream:
            return _joined(_own_address(cloud), _without_v1(path), query)
        if self.cloud and not self.upstream:
            raise UnknownRoute(f"ctxsnip does not know where {self.cloud} serves this path.")
        dialect, _ = dialect_for(path)
        anthropic = dialect.name == "anthropic" if dialect else _is_anthropic(path, headers)
        if self.upstream:
            base = urlsplit(self.upstream).path.rstrip("/")
            # OpenAI-style bases carry a version of their own. Anthropic gateways may have one anywhere in a prefix.
            versioned = base.endswith("/v1") or (not anthropic and _VERSIONED.search(base))
            return _joined(_serving(self.upstream, cloud), _without_v1(path) if versioned else path, query)
        if not anthropic and "chatgpt-account-id" in headers:
            return _joined(_CHATGPT, _without_v1(path), query)
        provider = dialect.provider if dialect else DIALECTS["anthropic"].provider if anthropic else _OPENAI
        return _joined(provider, f"/v1{_without_v1(path)}" if dialect or not anthropic else path, query)


@lru_cache(maxsize=64)
def dialect_for(path: str) -> tuple[Dialect | None, bool]:
    """As `dialect_at`, for a path that may name a route or be a cloud's."""
    if (cloud := cloud_at(path)) and cloud.has_history:
        return DIALECTS["anthropic"], cloud.kind == "count"
    return dialect_at(routed[2] or "" if (routed := _ROUTED.fullmatch(path)) else path)


def _own_address(path: CloudPath) -> str:
    if path.cloud == "bedrock":
        raise UnknownRoute(
            "A request to Bedrock does not say its region. "
            "Start ctxsnip with --upstream https://bedrock-runtime.REGION.amazonaws.com."
        )
    if not _LOCATION.fullmatch(path.location):
        raise UnknownRoute("A request to Vertex AI must name a location, such as us-east5 or global.")
    return f"https://{_VERTEX_HOSTS.get(path.location, f'{path.location}-aiplatform')}.googleapis.com/v1"


def _serving(base: str, path: CloudPath | None) -> str:
    """A client with a base URL sends everything there, but AWS lists its models at another host."""
    return _BEDROCK_RUNTIME.sub("https://bedrock", base) if path and path.kind == "catalogue" else base


def _is_anthropic(path: str, headers: Mapping[str, str]) -> bool:
    key = headers.get("authorization", "")
    return "anthropic-version" in headers or "x-api-key" in headers or "sk-ant-" in key or path.startswith("/api/")


def _without_v1(path: str) -> str:
    return path[3:] if path.startswith("/v1/") else path


def _joined(base: str, path: str, query: str) -> str:
    base, _, own_query = base.partition("?")
    query = "&".join(filter(None, (own_query, query)))
    return base.rstrip("/") + (f"{path}?{query}" if query else path)


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
