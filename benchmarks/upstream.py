"""A provider that costs next to nothing: it drains a request without parsing it, and streams a short reply."""

import socket
import sys
import threading
import time

from benchmarks.workload import BYTES_A_TOKEN, DIALECTS, reply_events

_OPENING = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"
_PING = b'event: ping\ndata: {"type":"ping"}\n\n'


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def _serve(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sink = memoryview(bytearray(1 << 20))
    with connection, connection.makefile("rb") as incoming:
        while line := incoming.readline():
            path = line.split()[1].decode().partition("?")[0]
            pairs = (each.decode().partition(":") for each in iter(incoming.readline, b"\r\n"))
            headers = {name.lower(): value.strip() for name, _, value in pairs}
            left = size = int(headers.get("content-length", 0))
            while left:
                left -= incoming.readinto(sink[: min(left, len(sink))]) or left
            if line.startswith(b"GET"):  # the proxy asks a local server for its window
                connection.sendall(_NOT_FOUND)
                continue
            dialect = next(name for name, known in DIALECTS.items() if path.endswith(known[3:]))
            first, *rest = reply_events(dialect, headers.get("x-step", "0"), size // BYTES_A_TOKEN)
            connection.sendall(_OPENING + _chunk(first))
            for _ in range(int(headers.get("x-pings", 0))):
                time.sleep(0.002)
                connection.sendall(_chunk(_PING))
            # A model takes a while. Without this, the work on a reply's end would count as its first byte.
            time.sleep(float(headers.get("x-pause", 0)))
            connection.sendall(b"".join(map(_chunk, [*rest, b""])))


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=256) as server:
        while True:
            threading.Thread(target=_serve, args=(server.accept()[0],), daemon=True).start()
