"""Keeping a key from an upstream that it was not meant for.

A client reads its settings again while it runs, and takes their key. But `run` has fixed its base URL at the start.
"""

import threading
from collections.abc import Callable

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import Sender


class KeyCheck:
    """Judges each key once in a place. One that has gone may go again from there, whatever the settings say by then."""

    def __init__(self, moved: Callable[[Sender], str], place_of: Callable[[Sender], object]) -> None:
        """`moved` names the setting that now gives this sender another base URL, if there is one."""
        self._moved, self._place_of, self._lock = moved, place_of, threading.Lock()
        # A refusal lasts, since the client may keep the key after it has left the settings that gave it.
        self._verdicts: dict[tuple[str, object], str] = {}

    def __call__(self, sender: Sender) -> None:
        case = sender.key, self._place_of(sender)
        with self._lock:
            if case not in self._verdicts:
                self._verdicts[case] = self._moved(sender)
        if setting := self._verdicts[case]:
            raise CtxsnipError(
                f"Nothing was sent. The base URL has changed since this run began ({setting}), so this key may be "
                "meant for another host. Exit, and resume with `ctxsnip run` in the folder that you work in."
            )
