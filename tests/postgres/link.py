"""A network between one program and our PostgreSQL, which a test can break."""

import contextlib
import select
import socket
import threading
from urllib.parse import urlsplit

from tests.postgres.server import PASSWORD


class Link:
    def __init__(self, postgres, store):
        self._socket, self._listener = str(postgres.socket), socket.create_server(("127.0.0.1", 0))
        options = urlsplit(store).query.partition("&")[2]
        self.url = f"postgresql://ctxsnip:{PASSWORD}@127.0.0.1:{self._listener.getsockname()[1]}/postgres?{options}"
        # "up"; "down", where connections are closed; or "silent", where they hang.
        self.state = "up"
        self._trap = None

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.state = "down"
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def lose_answer_to(self, needle, then="up"):
        """Let the next statement with these bytes run, but close its connection in place of the answer."""
        self._trap = needle, then

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, near):
        trap = None
        with near, socket.socket(socket.AF_UNIX) as far, contextlib.suppress(OSError):
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.connect(self._socket)
            while self.state != "down":
                for source in select.select([near, far], [], [], 0.02)[0]:
                    if not (data := source.recv(1 << 20)) or self.state == "down":
                        return
                    if source is far and trap:
                        if data.endswith(b"Z\0\0\0\5I"):  # ready again, so it has committed
                            self.state = trap[1]
                            return
                    elif self.state == "up":
                        if self._trap and source is near and self._trap[0] in data:
                            trap, self._trap = self._trap, None
                        (far if source is near else near).sendall(data)
