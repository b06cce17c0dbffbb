"""Warnings for something that lives long and serves many conversations."""

from collections.abc import Callable

_MOST = 1000


class Warnings:
    """Tells each warning once, and remembers only the latest."""

    def __init__(self, tell: Callable[[str], object]) -> None:
        self._tell = tell
        self.given: list[str] = []

    def warn(self, text: str) -> None:
        if text not in self.given:
            self.given = [*self.given[-_MOST:], text]
            self._tell(text)
