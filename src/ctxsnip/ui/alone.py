"""Serve the page on loopback, with no proxy."""

import gc
import os
import socket
from collections.abc import Callable
from importlib import import_module

from aiohttp import web

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.store.base import Store
from ctxsnip.ui.mount import Page


def serve_alone(store: Store, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. `announce` is given the address."""
    store.listing()  # a store that is away is better reported here than on the page
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise CtxsnipError(f"Cannot listen on port {port}: {cause}. Choose another --port.") from error
    page = Page(store)
    import_module("ctxsnip.ui.api")  # the page is sure to be opened, and should not wait for this
    gc.freeze()  # or each collection, while a log is read, goes through all that was imported
    url = f"http://127.0.0.1:{listener.getsockname()[1]}{page.path}"
    # aiohttp prints once it listens and handles signals, which is the moment to announce.
    web.run_app(page.application(), sock=listener, access_log=None, shutdown_timeout=1, print=lambda _: announce(url))
