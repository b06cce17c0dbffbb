"""What a front door chooses for a conversation when it opens it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ctxsnip.conversation.announcing import OnCut
from ctxsnip.conversation.choosing import Policy as Chooser
from ctxsnip.conversation.failures import Warn
from ctxsnip.conversation.redaction import Redact
from ctxsnip.conversation.summariser import Summarise
from ctxsnip.core.cost import Model
from ctxsnip.core.options import Options
from ctxsnip.core.windows import FindWindows, Fixed
from ctxsnip.policy.decision import Policy
from ctxsnip.policy.default import DefaultPolicy


def _now() -> float:
    return time.time()


@dataclass(frozen=True, slots=True, kw_only=True)
class Hooks:
    """The caller's own functions."""

    on_cut: OnCut | None = None
    redact: Redact | None = None
    policy: Chooser | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    options: Options = field(default_factory=Options)
    # From a project's folder to its options, where they may change. It gives the same object until they do.
    options_for: Callable[[str], Options] | None = None
    hooks: Hooks = Hooks()
    # Its cuts are real ones, of which the logger, OpenTelemetry and `on_cut` hear.
    announces: bool = False
    policy: Policy = field(default_factory=DefaultPolicy)
    # For the log's header.
    client: str = ""
    project: str = ""
    parent: str = ""
    # The name of the conversation that the client says this one is a fork of.
    forked_from: str = ""
    # From a client's name and its session's id to its folder; empty if that is not known.
    project_of: Callable[[str, str], str] = lambda _client, _session: ""
    client_windows: FindWindows = field(default_factory=Fixed)
    # Messages are handed over, and freed once they are removed.
    headless: bool = False
    # Other processes serve it too, and may answer a call that this one saw, so calls must be findable in the store.
    replicated: bool = False
    # Leave alone any conversation whose client has not been given our tools.
    only_declared: bool = False
    # Whether a name is one that nobody chose and that strangers may have come by, so that it proves nothing.
    is_handed_down: Callable[[str], bool] = lambda _: False
    summarise: Summarise | None = None
    # In a simulation: the model, with the client's window, in place of the one that would be looked up.
    model: Model | None = None
    warn: Warn = lambda _: None
    clock: Callable[[], float] = _now
