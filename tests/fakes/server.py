"""Serves fake providers on loopback, in a thread."""

import contextlib
import gzip
import json
import socket
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.fakes.provider import Rejected, Request, sse
from tests.fakes.script import Drop, Stall, first

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DECODERS = {"gzip": gzip.decompress, "zstd": zstd.decompress, "identity": bytes}


@dataclass
class Served:
    url: str  # http://127.0.0.1:PORT, with no path
    port: int
    others: list = field(default_factory=list)  # (method, path, headers, bytes) of requests that no fake answers
    # What a GET of each path gets, as (status, body) or a function that gives that.
    pages: dict = field(default_factory=dict)
    asked: list = field(default_factory=list)  # (path, headers) of the proxy's own questions
    # Errors come after a 200, as behind a gateway that answers before its provider has.
    # With "failed only", a Responses stream has no `error` event before its `response.failed`.
    late_errors: bool | str = False
    before_error: Stall | None = None  # where such a stream waits
    refused: list = field(default_factory=list)  # the events of each such stream


def _error_events(path, body):
    """A stream that opens as usual, and then fails."""
    if path.endswith("/completions"):
        choice = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        head = {"id": "chatcmpl-refused", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        return [sse(head | {"choices": [choice]}), b": processing\n\n", sse(body), b"data: [DONE]\n\n"]
    if path.endswith("/messages"):
        usage = {"input_tokens": 0, "output_tokens": 0}
        message = {"id": "msg_refused", "type": "message", "role": "assistant", "content": [], "usage": usage}
        events = [{"type": "message_start", "message": message}, {"type": "ping"}, {"type": "error"} | body]
    else:
        response = {"id": "resp_refused", "object": "response", "status": "in_progress", "output": []}
        events = [
            {"type": "response.created", "response": response},
            {"type": "response.in_progress", "response": response},
            {"type": "error", **body},
            {"type": "response.failed", "response": response | {"status": "failed", **body}},
        ]
        events = [event | {"sequence_number": number} for number, event in enumerate(events)]
    return [sse(event, event["type"]) for event in events]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        received, received_at = self._receive(headers), time.perf_counter()
        path = urlsplit(self.path).path
        fake = next((each for each in self.server.fakes if each.serves(self.command, path)), None)
        # Real providers know neither of these slips in joining a base URL and a path.
        if fake is None or "/v1/v1/" in path or "//" in path:
            if headers.get("user-agent") == "ctxsnip":
                self.server.served.asked.append((self.path, headers))
            else:
                self.server.served.others.append((self.command, self.path, headers, received))
            return self._other(path, headers)
        received = _DECODERS[headers.get("content-encoding", "identity")](received)
        try:
            body = json.loads(received)
        except (ValueError, RecursionError):
            body = None
        request = Request(self.path, headers, body, received, received_at)
        try:
            fake.handle(request)
        except Rejected as error:
            if self.server.served.late_errors and error.status != 401:
                return self._refuse_late(fake, request, error)
            return self._send(error.status, error.body, error.headers)
        return self._answer(fake, request)

    do_GET = do_POST = do_HEAD = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _serve

    def _receive(self, headers):
        if headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _other(self, path, headers):
        if "upgrade" in headers:
            return self._send(426, {"error": {"message": "No WebSockets here."}})
        if self.command == "GET" and (page := self.server.served.pages.get(path)):
            return self._send(*(page() if callable(page) else page))
        if self.command == "GET" and path.endswith("/models") and "/v1/v1/" not in path:
            models = [{"id": name, "object": "model"} for fake in self.server.fakes for name in fake.models or ()]
            return self._send(200, {"object": "list", "data": models, "has_more": False})
        return self._send(404, {"type": "error", "error": {"type": "not_found_error", "message": "Not found"}})

    def _send(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._begin(status, {"content-type": "application/json", "content-length": len(data), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(data)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {"request-id": "req_fake", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _answer(self, fake, request):
        gate, dropped = first(Stall, request.parts), first(Drop, request.parts)
        streamed = request.body.get("stream") and request.usage
        self.close_connection |= dropped is not None
        if gate:
            self.server.gates.append(gate)
            if not (streamed and gate.after):
                gate.wait()
        if not streamed:
            if not dropped:
                self._send(200, request.reply)
            return
        self._stream(fake, list(fake.events(request.reply, request.body)), gate, dropped)

    def _refuse_late(self, fake, request, error):
        if not request.body.get("stream"):
            return self._send(200, error.body)
        events = fake.error_events(error, _error_events(fake.path, error.body))
        if self.server.served.late_errors == "failed only":
            events = [each for each in events if not each.startswith(b"event: error")]
        self.server.served.refused.append(events)
        return self._stream(fake, events, self.server.served.before_error, None)

    def _stream(self, fake, events, gate, dropped):
        self._begin(200, {"content-type": fake.stream_type, "transfer-encoding": "chunked"})
        for index, event in enumerate(events):
            if gate and gate.after in (index, index - len(events)):
                gate.wait()
            if dropped and dropped.after in (index, index - len(events)):
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def process_request(self, request, client_address):
        self.connections.append(request)
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


@contextlib.contextmanager
def serve(*fakes, port=0):
    """Serve each fake at its dialect's path, under any prefix."""
    with _Server(("127.0.0.1", port), _Handler) as server:
        server.fakes, server.gates, server.connections = fakes, [], []
        server.served = Served(f"http://127.0.0.1:{server.server_port}", server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.served
        finally:
            server.shutdown()
            for gate in server.gates:
                gate.release()
            for connection in server.connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
