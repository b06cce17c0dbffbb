"""What each client's module works out: where its traffic goes today, and how to start it so that it comes to us."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.windows import ByModel

if TYPE_CHECKING:
    from ctxsnip.proxy.config import Sender
    from ctxsnip.proxy.signing import Signer

# The source of a base URL that nothing sets.
UNSET = "the default"

Env = Mapping[str, str]


@dataclass(frozen=True)
class Start:
    """The start that the user asked for."""

    program: str
    args: Sequence[str]
    env: Env
    folder: Path
    upstream: str | None = None
    sign_aws: bool = False


@dataclass(frozen=True)
class Command:
    args: Sequence[str]
    env: Env  # only the variables to add


@dataclass(frozen=True)
class Interactive:
    """For a start at which a person sits in front of the client."""

    # Has a command load the plugin that lies in this folder.
    with_plugin: Callable[[Command, Path], Command]
    # The client's arguments that resume a conversation, less its id.
    resume: Sequence[str]


@dataclass(frozen=True)
class Plan:
    client: str
    # From the proxy's URL and a private folder that lasts as long as the client does.
    command: Callable[[str, Path], Command]
    upstream: str | None = None
    routes: Mapping[str, str] = field(default_factory=dict)
    source: str = UNSET  # of the base URL, in words
    has_tools: bool = True
    network: Env = field(default_factory=dict)  # how the client's settings say to reach the outside, and AWS
    windows: ByModel = field(default_factory=dict)
    interactive: Interactive | None = None
    # Names the setting that has given a sender another base URL since the start. Empty if none has.
    moved: "Callable[[Sender], str] | None" = None
    # Senders of one key for which this differs are judged apart.
    place_of: "Callable[[Sender], object]" = lambda _: None
    # The name of the cloud that serves the model, if one does. The other three are as in `ProxyConfig`.
    cloud: str = ""
    signer: "Signer | None" = None
    profile_models: Mapping[str, str] = field(default_factory=dict)
    aws_region: str = ""


class Untouched(CtxsnipError):
    """We cannot be in the path, so the client starts as it would without us. No text means nothing worth saying."""

    def __init__(self, reason: str = "", *, would_use_upstream: bool = False) -> None:
        super().__init__(reason)
        # Then a start without --upstream would send the key meant for it somewhere else.
        self.would_use_upstream = would_use_upstream
