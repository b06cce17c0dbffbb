"""HTTP proxies and certificates, chosen as the coding agents choose them. What worked without ctxsnip must with it."""

import ipaddress
import os
import ssl
import sys
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import is_loopback

# What coding agents read besides the system's certificates.
_CERTIFICATE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")


class Network:
    def __init__(self) -> None:
        # Looked up once: aiohttp's own look-up costs a thread each request, and would also read ~/.netrc.
        self.way_to = cache(self._way_to)
        self._files = _files_in(*_CERTIFICATE_VARIABLES)
        if self._files:
            _ = self._certificates  # a file that cannot be read is reported at the start

    def _way_to(self, scheme: str, host: str, port: int | None) -> tuple[str | None, ssl.SSLContext | bool]:
        """Return the HTTP proxy, if any, and the certificates as aiohttp takes them."""
        proxy = _proxy_for(scheme, host, port)
        return proxy, self._certificates if scheme == "https" or (proxy or "").startswith("https:") else True

    @cached_property
    def _certificates(self) -> ssl.SSLContext | bool:
        files = self._files
        if sys.platform in ("darwin", "win32") or not ssl.get_default_verify_paths().cafile:
            # Imported here: it is slow to load, and a local upstream needs none.
            import truststore

            context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            files = [*files, *_files_in("SSL_CERT_FILE")]
        elif files:
            context = ssl.create_default_context()
        else:
            # Here the system's certificates are OpenSSL's file, which truststore would parse for each connection.
            return True
        for path in files:
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise CtxsnipError(f"The certificates in {path} cannot be read: {error}") from error
        return context


def _files_in(*variables: str) -> list[str]:
    return [path for name in variables if os.path.isfile(path := os.environ.get(name, ""))]


def exempt_hosts(env: Mapping[str, str]) -> list[str]:
    """Return the entries of NO_PROXY, which commas or spaces part."""
    return f"{env.get('no_proxy', '')} {env.get('NO_PROXY', '')}".replace(",", " ").split()


def _proxy_for(scheme: str, host: str, port: int | None) -> str | None:
    if is_loopback(host) or any(_covers(entry, host, port) for entry in exempt_hosts(os.environ)):
        return None
    if not (proxies := urllib.request.getproxies_environment()):
        # The system's settings, on macOS and Windows.
        proxy = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)
    else:
        # Claude Code takes HTTP_PROXY for https too. ALL_PROXY is often SOCKS, which aiohttp does not speak.
        for_all = proxies.get("all", "")
        proxy = proxies.get(scheme) or proxies.get("http") or (None if for_all.startswith("socks") else for_all)
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None


def _covers(entry: str, host: str, port: int | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    name = entry.lower().removesuffix(f":{port}").lstrip("*.")
    return entry == "*" or f".{host}".endswith(f".{name}")
