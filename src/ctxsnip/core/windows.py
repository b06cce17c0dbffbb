"""What a client's own settings say of when it compacts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Chosen(NamedTuple):
    """For one model. Zero stands for the client's default."""

    window: int = 0
    # It compacts no later than at this size of prompt, and than at this percentage of its window.
    limit: int = 0
    percent: float = 0


# By model, with "" for any other.
ByModel = Mapping[str, Chosen]
# From a client's name and its session's. It is asked on every request, since settings change, so it must be quick.
FindWindows = Callable[[str, str], ByModel]
# For a client that does not compact until the provider refuses: the model's window is all that counts.
ENDLESS = Chosen(1 << 30)


@dataclass(frozen=True)
class Fixed:
    """The same settings for every session."""

    windows: ByModel = field(default_factory=dict)

    def __call__(self, _client: str, _session: str) -> ByModel:
        return self.windows
