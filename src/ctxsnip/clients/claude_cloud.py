"""Claude Code on Amazon Bedrock and Google Vertex AI: where its requests go, and who signs them."""

import configparser
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ctxsnip.clients.always_on.record import BEHIND
from ctxsnip.clients.claude_settings import CLOUD_SWITCHES, Settings, is_on
from ctxsnip.clients.network import NETWORK_VARIABLES
from ctxsnip.clients.plan import Env, Start, Untouched
from ctxsnip.core.ids import digest

if TYPE_CHECKING:
    from ctxsnip.proxy.signing import Signer


class Cloud(NamedTuple):
    switch: str
    # The variable for its base URL. Empty where ctxsnip cannot be in the path.
    base_url: str = ""

    @property
    def name(self) -> str:
        return CLOUD_SWITCHES[self.switch]


BEDROCK = Cloud("CLAUDE_CODE_USE_BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL")
VERTEX = Cloud("CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_BASE_URL")
_CLOUDS = {switch: Cloud(switch) for switch in CLOUD_SWITCHES} | {each.switch: each for each in (BEDROCK, VERTEX)}
_API_KEY, _SMALL_REGION = "AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"
_BEFORE_COMMANDS = "CLAUDE_ENV_FILE"
_REGION = re.compile(r"[a-z]+(-[a-z]+)+-\d+")
_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_BEDROCK", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
# These say who signs. AWS's other variables can name a host, a certificate, or a file that names a program.
_IDENTITY = (
    "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN", _API_KEY,
)  # fmt: skip


@dataclass(frozen=True)
class Way:
    """How a proxy stands in for a cloud."""

    # What follows the proxy's address in the client's base URL.
    path: str
    upstream: str | None = None
    routes: Mapping[str, str] = field(default_factory=dict)
    signer: "Signer | None" = None
    profile_models: Mapping[str, str] = field(default_factory=dict)
    aws_region: str = ""


def chosen(settings: Settings) -> Cloud | None:
    """Return the cloud that Claude Code is set to. Raises Untouched if ctxsnip cannot be in the path to it."""
    on = [cloud for cloud in _CLOUDS.values() if is_on(settings.env.get(cloud.switch))]
    if on and not on[0].base_url:
        raise Untouched(f"Claude Code talks to {on[0].name} directly ({on[0].switch} is set)")
    if len(on) > 1:
        raise Untouched(f"both {on[0].switch} and {on[1].switch} are set")
    return on[0] if on else None


def aws_variables(env: Env) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith("AWS_")}


def way_to(cloud: Cloud, start: Start, settings: Settings, base: str | None) -> Way:
    """`base` is the base URL that the client has now, if any. Raises Untouched."""
    if cloud is VERTEX:  # the path names the location, and so the host
        return Way("/to/vertex", routes={"vertex": base}) if base and not start.upstream else Way("/v1", start.upstream)
    env, base = settings.env, start.upstream or base
    region = _region(env)
    regions = {region, env.get(_SMALL_REGION) or region}
    signs = not (env.get(_API_KEY) or is_on(env.get("CLAUDE_CODE_SKIP_BEDROCK_AUTH")))
    own = f"https://bedrock-runtime.{region}.amazonaws.com"
    # A run inside a run finds AWS's own endpoint as its base URL.
    regional_hosts = base in (None, own) and all(map(_REGION.fullmatch, regions))
    signer = _signer(start, settings, regions, regional_hosts=regional_hosts) if signs else None
    if not base:
        _check_default_endpoint(env, regions, signs=signs)
    route = signer.route if signer else "bedrock"
    taken = region if base in (None, own) else ""
    return Way(f"/to/{route}", None, {route: base or own}, signer, _profile_models(settings), taken)


def commands_go_direct(env: Env, private: Path) -> dict[str, str]:
    """Return the variable that gives the model's shell commands the Bedrock base URL that they had without us.

    The SDKs read it too, and a request to us would go to this run's region, as this run's profile.
    """
    names = (BEDROCK.base_url, BEHIND)
    lines = [f"export {name}={shlex.quote(env[name])}" if name in env else f"unset {name}" for name in names]
    if theirs := env.get(_BEFORE_COMMANDS):
        lines.append(_sourcing(theirs))
    # Two files: the client puts the script's text on a command line, and a base URL may hold a key.
    # They are named by their content, since agents of the SDK share the folder.
    values, script = (private / f"{kind}-{digest(lines)}.sh" for kind in ("values", "script"))
    values.touch(0o600)
    values.write_text("\n".join(lines) + "\n")
    script.write_text(_sourcing(values.as_posix()) + "\n")
    return {_BEFORE_COMMANDS: str(script)}


def _sourcing(file: str) -> str:
    return f"if [ -r {shlex.quote(file)} ]; then . {shlex.quote(file)}; fi"


def _signer(start: Start, settings: Settings, regions: set[str], *, regional_hosts: bool) -> "Signer":
    signed = f"with {BEDROCK.switch}, Claude Code signs its requests to {BEDROCK.name}"
    with_key = f"a Bedrock API key in {_API_KEY}"
    if any(layer.content.get("awsCredentialExport") for layer in settings.layers):
        reason = f"{signed} with credentials from `awsCredentialExport`, which ctxsnip never runs ({with_key} works)"
    elif not start.sign_aws:
        reason = f"{signed} (`ctxsnip run --sign-aws claude`, or {with_key}, would put ctxsnip in the path)"
    elif find_spec("botocore") is None:
        reason = "signing for AWS needs botocore (install `ctxsnip[bedrock]`)"
    else:
        from ctxsnip.proxy.signing import Signer

        _check_project(start, settings)
        return Signer(settings.env.get("AWS_PROFILE") or None, regions, regional_hosts=regional_hosts)
    raise Untouched(reason)


def _check_project(start: Start, settings: Settings) -> None:
    """The user asked us to sign, and a cloned repository has no say in where that goes. `claude -p` asks no trust."""
    aws = (name for name in aws_variables(settings.env) if name not in _IDENTITY)
    for name in (*([] if start.upstream else [BEDROCK.base_url]), *NETWORK_VARIABLES, *aws):
        layers = settings.setting(name)
        own = [layer.env[name] for layer in layers if layer.kind not in ("project", "local")]
        if layers and own[-1:] != [layers[-1].env[name]]:
            reason = (
                f"{layers[-1].name} sets {name}, and a project cannot direct what ctxsnip signs for AWS "
                "(if you trust that value, set it in your shell too)"
            )
            raise Untouched(reason, would_use_upstream=True)


def _check_default_endpoint(env: Env, regions: set[str], *, signs: bool) -> None:
    """A request must not end up at another host than it would without us."""
    if not all(map(_REGION.fullmatch, regions)):
        raise Untouched("the AWS region does not look like one, such as us-east-1")
    if len(regions) > 1 and not signs:
        raise Untouched(f"{_SMALL_REGION} names a second region, and only a signed request says which it is for")
    fips = ["AWS_USE_FIPS_ENDPOINT"] if is_on(env.get("AWS_USE_FIPS_ENDPOINT")) else []
    if other := [*filter(env.get, _ENDPOINTS), *fips]:
        raise Untouched(f"{other[0]} is set (name Bedrock's endpoint in {BEDROCK.base_url} to put ctxsnip in the path)")


def _region(env: Env) -> str:
    """Follow the client's order. botocore has another, and a user with an API key need not have it."""
    if named := env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION"):
        return named
    profile, folder = env.get("AWS_PROFILE") or "default", Path(env.get("HOME") or Path.home(), ".aws")
    config = env.get("AWS_CONFIG_FILE") or folder / "config"
    places = [
        (env.get("AWS_SHARED_CREDENTIALS_FILE") or folder / "credentials", profile),
        (config, f"profile {profile}"),
    ]
    for file, section in [*places, *([(config, profile)] if profile == "default" else [])]:
        parser = configparser.RawConfigParser(strict=False, allow_no_value=True, inline_comment_prefixes=("#", ";"))
        try:
            with suppress(FileNotFoundError):
                parser.read_string(Path(file).expanduser().read_text("utf-8-sig"))
        except (OSError, ValueError, configparser.Error):  # its text would quote a line, which may hold a key
            raise Untouched(f"the AWS region cannot be read from {file} (set AWS_REGION)") from None
        if region := parser.get(section, "region", fallback=None):
            return region
    return "us-east-1"


def _profile_models(settings: Settings) -> dict[str, str]:
    """`modelOverrides` gives a profile for each of Anthropic's names."""
    tables = (layer.content.get("modelOverrides") for layer in settings.layers)
    pairs = (pair for table in tables if isinstance(table, dict) for pair in table.items())
    return {profile: f"anthropic.{model}" for model, profile in pairs if isinstance(profile, str)}
