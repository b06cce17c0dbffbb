"""What differs on the way to Amazon Bedrock: which requests are signed again, and the form of a token count."""

import asyncio
import re

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from ctxsnip.proxy.config import ProxyConfig, UnknownRoute
from ctxsnip.proxy.signing import GO_DIRECT, NotSigned, scope_of, without_secrets
from ctxsnip.proxy.upstream import ProxyTransport, Upstream
from ctxsnip.wire.bodies import Joined
from ctxsnip.wire.callers import is_claude_code
from ctxsnip.wire.clouds import CloudPath, cloud_at, counted_in, to_count

_AWS_HOST = re.compile(r"^(https://bedrock(?:-runtime)?\.)[a-z0-9-]+(?=\.amazonaws\.com/)")
# What a model's name may begin with, in the regions where that is not just the region's own first word.
_AREAS = {
    "ap-northeast-1": "apac|jp", "ap-northeast-3": "apac|jp", "ap-southeast-2": "apac|au", "ap-southeast-4": "apac|au",
    "ca-central-1": "ca|us",
}  # fmt: skip
_SIGNABLE = re.compile(
    r"POST /model/[^/]+/(invoke|invoke-with-response-stream|count-tokens)"
    r"|GET /(inference-profiles|foundation-models)(/[^/]+)?"
)
_NO_SIGNER = (
    "This request is signed for AWS, and a proxy breaks the signature. Use a Bedrock API key "
    "(AWS_BEARER_TOKEN_BEDROCK), or start Claude Code with `ctxsnip run --sign-aws claude`."
)


def _check_region(model: str, region: str) -> None:
    """A request with an API key names no region. Only its model can show that this run's will do."""
    areas = _AREAS.get(region) or ("us-gov" if region.startswith("us-gov-") else f"{region.partition('-')[0]}(ac)?")
    if not re.match(rf"(global|{areas})\.|arn:[^:]+:bedrock:{region}:", model):
        raise UnknownRoute(f"ctxsnip cannot tell whether this request is meant for {region}. {GO_DIRECT}")


class BedrockTransport(ProxyTransport):
    def __init__(
        self, upstream: Upstream, request: web.Request, target: str, data: bytes | None, config: ProxyConfig
    ) -> None:
        """Raises NotSigned for a signature that we may not make again, and UnknownRoute if the region is in doubt."""
        super().__init__(upstream, request, target, data)
        self._counted, signer, cloud = b"", config.signer, cloud_at(request.path)
        # Hooks and MCP servers inherit the client's base URL, but may have a region or a login of their own.
        inherited = bool(config.cloud and cloud and cloud.kind == "reply" and not is_claude_code(request.headers))
        if (scope := scope_of(request.headers.get("authorization", ""))) is None:
            if inherited and cloud and config.aws_region:
                _check_region(cloud.model, config.aws_region)
            return
        if not (signer and signer.serves(path := request.rel_url.raw_path)):
            raise NotSigned(f"{_NO_SIGNER} {GO_DIRECT}" if inherited else _NO_SIGNER)
        if not _SIGNABLE.fullmatch(f"{request.method} {path.partition(signer.route)[2]}"):
            raise NotSigned("ctxsnip signs only requests to a model, and questions about models.")
        if scope.region not in signer.regions:
            regions = " and ".join(sorted(signer.regions))
            advice = GO_DIRECT if inherited else "Set AWS_REGION, and start it again."
            raise NotSigned(f"ctxsnip signs only for {regions} in this run. {advice}")
        self._target = url = _AWS_HOST.sub(rf"\g<1>{scope.region}", target) if signer.regional_hosts else target

        async def sign(headers: CIMultiDict[str], body: Joined | bytes | None) -> None:
            await asyncio.to_thread(signer.sign, scope, request.method, url, headers, body, same_key=inherited)

        self._sign = sign

    def history_in(self, plain: bytes, path: CloudPath) -> bytes:
        """Return the request that this decoded body holds, if any."""
        if (blanked := without_secrets(plain)) is not plain:
            self._data = Joined(b"", [blanked], b"")
        if path.kind != "count":
            return blanked
        self._counted = without_secrets(counted_in(blanked) or b"")
        return self._counted

    async def send(self, body: Joined | None, *, readable: bool = True) -> aiohttp.ClientResponse:
        if self._counted:
            body = Joined(b"", [to_count(b"".join(body.chunks(len(body))) if body else self._counted)], b"")
        return await super().send(body, readable=readable)
