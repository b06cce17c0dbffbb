"""What differs on the way to Amazon Bedrock: which requests are signed again, and the form of a token count."""

import asyncio
import re

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from ctxsnip.proxy.signing import NotSigned, Signer, scope_of, without_secrets
from ctxsnip.proxy.upstream import ProxyTransport, Upstream
from ctxsnip.wire.bodies import Joined
from ctxsnip.wire.clouds import CloudPath, counted_in, to_count

_AWS_HOST = re.compile(r"^(https://bedrock(?:-runtime)?\.)[a-z0-9-]+(?=\.amazonaws\.com/)")
_SIGNABLE = re.compile(
    r"POST /model/[^/]+/(invoke|invoke-with-response-stream|count-tokens)"
    r"|GET /(inference-profiles|foundation-models)(/[^/]+)?"
)
_NO_SIGNER = (
    "This request is signed for AWS, and a proxy breaks the signature. Use a Bedrock API key "
    "(AWS_BEARER_TOKEN_BEDROCK), or start Claude Code with `ctxsnip run --sign-aws claude`."
)


class BedrockTransport(ProxyTransport):
    def __init__(
        self, upstream: Upstream, request: web.Request, target: str, data: bytes | None, signer: Signer | None
    ) -> None:
        """Raises NotSigned for a signature that we may not make again."""
        super().__init__(upstream, request, target, data)
        self._counted = b""
        if (scope := scope_of(request.headers.get("authorization", ""))) is None:
            return
        if not (signer and signer.serves(path := request.rel_url.raw_path)):
            raise NotSigned(_NO_SIGNER)
        if not _SIGNABLE.fullmatch(f"{request.method} {path.partition(signer.route)[2]}"):
            raise NotSigned("ctxsnip signs only requests to a model, and questions about models.")
        if scope.region not in signer.regions:
            regions = " and ".join(sorted(signer.regions))
            raise NotSigned(f"ctxsnip signs only for {regions} in this run. Set AWS_REGION, and start it again.")
        self._target = url = _AWS_HOST.sub(rf"\g<1>{scope.region}", target) if signer.regional_hosts else target

        async def sign(headers: CIMultiDict[str], body: Joined | bytes | None) -> None:
            await asyncio.to_thread(signer.sign, scope, request.method, url, headers, body)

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
