"""HTTP proxies and certificates. The HTTP proxy is a fake on loopback, and no name is ever looked up."""

import os
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.fakes import Chat, serve
from tests.harness import post

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or "CERT" in name:
            monkeypatch.delenv(name)
    real = socket.getaddrinfo

    def loopback_only(host, *more, **options):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


def ask(upstream):
    with running(ProxyConfig(upstream=upstream, store=":memory:")) as proxy:
        status, data, _ = post(proxy.url, "/v1/chat/completions", BODY)
    return status, data.decode()


@pytest.mark.parametrize(
    ("variable", "exempt", "through"),
    [
        ("HTTPS_PROXY", "", True),
        ("HTTP_PROXY", "", True),
        ("ALL_PROXY", "", True),
        ("HTTPS_PROXY", "localhost api.example.test", False),
        ("HTTPS_PROXY", "localhost, .example.test", False),
        ("HTTPS_PROXY", "*.example.test:443", False),
        ("HTTPS_PROXY", "*", False),
        ("HTTPS_PROXY", "ample.test example.test:8443", True),
    ],
)
def test_an_https_upstream_is_reached_as_the_clients_reach_it(monkeypatch, variable, exempt, through):
    with serve() as company_proxy:
        monkeypatch.setenv(variable, company_proxy.url)
        monkeypatch.setenv("NO_PROXY", exempt)
        assert ("through the proxy" in ask("https://api.example.test")[1]) is through


def test_a_public_upstream_is_not_asked_for_its_window(monkeypatch):
    with serve(Chat()) as company_proxy:
        monkeypatch.setenv("HTTP_PROXY", company_proxy.url)
        assert ask("http://api.example.test")[0] == 200
        assert company_proxy.asked == []
        assert ask("http://box.internal")[0] == 200
        assert company_proxy.asked[0][0] == "http://box.internal/v1/models"


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize("has_openssl_file", [True, False], ids=["openssl", "truststore"])
def test_a_gateway_is_trusted_only_with_its_certificate(monkeypatch, tmp_path, has_openssl_file, trusted):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ours.pem")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "ours.pem"))
    if not has_openssl_file:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))

    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        _, text = ask(f"https://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert ("TLS failed" not in text) is trusted
