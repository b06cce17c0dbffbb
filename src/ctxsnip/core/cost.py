"""The one model of cache and cost."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Model:
    window: int = 200_000
