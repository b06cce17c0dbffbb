"""Signing a request for AWS again: the one place where ctxsnip uses a credential itself.

A signature covers the host and the body, and a proxy changes both. The client still signs each request, so it renews a
login as ever, and its signature says which region and which key it meant.
"""

import hashlib
import re
import secrets
import threading
from collections.abc import Collection
from typing import Any, NamedTuple

from multidict import CIMultiDict

from ctxsnip.core.errors import Unreachable
from ctxsnip.wire.bodies import Joined

_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]*)/\d+/([^/]*)/")
_TOKEN, _HASH = "x-amz-security-token", "x-amz-content-sha256"
# Other headers may be changed by an HTTP proxy on the way.
_SIGNED = ("content-type", "x-amz", "anthropic-")
_CHUNK = 1 << 20
_ROUTE, _SECRET_DIGITS = b"bedrock-ctxsnip-", 48
_ANY_ROUTE = re.compile(b"%s[0-9a-f]{%d}" % (_ROUTE, _SECRET_DIGITS))
GO_DIRECT = "In a hook or an MCP server, set ANTHROPIC_BEDROCK_BASE_URL to the endpoint that it is meant to use."


class NotSigned(Unreachable):
    """The request was not sent, and sending it again would not help."""


class Scope(NamedTuple):
    key: str
    region: str


def scope_of(authorization: str) -> Scope | None:
    """Return None unless this is a signature for AWS."""
    return Scope(*found.groups()) if (found := _SCOPE.match(authorization)) else None


def without_secrets(data: bytes) -> bytes:
    """A run's secret is in the client's environment, so a command that the model runs may print it.

    Those of other runs go too: an enclosing run's still works, and a resumed history must read as it did before.
    """
    return _ANY_ROUTE.sub(_ROUTE + b"x" * _SECRET_DIGITS, data) if _ROUTE in data else data


class Signer:
    def __init__(self, profile: str | None, regions: Collection[str], *, regional_hosts: bool = False) -> None:
        """With `regional_hosts`, each request goes to AWS's own endpoint for the region that it was signed for."""
        self._profile, self.regions, self.regional_hosts = profile, regions, regional_hosts
        # Only requests to the route of this name are signed. The client sends no header of ours with some of them.
        self.route = _ROUTE.decode() + secrets.token_hex(_SECRET_DIGITS // 2)
        self._lock = threading.Lock()
        # botocore's credentials, which renew themselves, and the client's key at the time they were found.
        self._found: tuple[str, Any] | None = None

    def serves(self, path: str) -> bool:
        prefix = f"/to/{self.route}/".encode()
        return secrets.compare_digest(path.encode(errors="replace")[: len(prefix)], prefix)

    def sign(
        self,
        scope: Scope,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        body: Joined | bytes | None,
        *,
        same_key: bool,
    ) -> None:
        """Put our signature in place of the client's. It may wait for a disk, a program or the network.

        Only the client is known to have our profile. Another program must have signed with the `same_key`.
        """
        from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
        from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]

        credentials = self._credentials(scope.key, temporary=_TOKEN in headers)
        if same_key and credentials.access_key != scope.key:
            raise NotSigned(f"ctxsnip cannot tell whether this request was signed as this run's profile. {GO_DIRECT}")
        digest = hashlib.sha256()
        for chunk in body.chunks(_CHUNK) if isinstance(body, Joined) else [body or b""]:
            digest.update(chunk)
        for name in ("authorization", "x-amz-date", _TOKEN):
            headers.popall(name, None)
        headers[_HASH] = digest.hexdigest()
        signed = {name: value for name, value in headers.items() if name.lower().startswith(_SIGNED)}
        request = AWSRequest(method, url, signed)
        SigV4Auth(credentials, "bedrock", scope.region).add_auth(request)
        headers.update(request.headers.items())

    def _credentials(self, key: str, *, temporary: bool) -> Any:
        with self._lock:
            # A client with a new key has logged in again, and the files have changed.
            found, self._found = self._found if self._found and self._found[0] == key else None, None
            try:
                source = found[1] if found else self._look_up()
                credentials = source and source.get_frozen_credentials()
            except Exception as error:  # its text may quote what a credential program printed
                raise NotSigned(self._failure(f"botocore failed with {type(error).__name__}")) from None
            if not credentials:
                raise NotSigned(self._failure("botocore found no credentials"))
            # Two logins to one role get different temporary keys. Keys in variables are the client's very own.
            if credentials.access_key != key and not (temporary and credentials.token and source.method != "env"):
                raise NotSigned(self._failure("botocore found other credentials than the client signed with"))
            self._found = key, source
            return credentials

    def _look_up(self) -> Any:
        from botocore.session import Session  # type: ignore[import-untyped]

        # As in the client: AWS_DEFAULT_PROFILE means nothing, and a profile that is named beats keys in variables.
        return Session({"profile": (None, None, None, None)}, profile=self._profile).get_credentials()

    def _failure(self, cause: str) -> str:
        profile = f"the profile {self._profile}" if self._profile else "the default profile"
        return f"ctxsnip cannot sign for AWS: {cause} for {profile}. Log in again, or start without --sign-aws."
