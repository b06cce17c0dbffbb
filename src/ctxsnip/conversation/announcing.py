"""Tells of each cut: the `ctxsnip` logger, OpenTelemetry and the caller's `on_cut`.

The first two get figures, ids and our own words only.
"""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass

from ctxsnip.core.entries import Boundary, Trigger
from ctxsnip.core.ids import short_id

_log = logging.getLogger("ctxsnip")


@dataclass(frozen=True, slots=True, kw_only=True)
class Cut:
    # The name under which `Session` and the adapters find the conversation, and the id that `undo` takes.
    conversation: str
    id: str
    trigger: Trigger
    reason: str
    tokens_freed: int
    thinking_dropped: int
    messages_removed: int
    results_cleared: int

    @classmethod
    def of(cls, conversation: str, boundary: Boundary) -> "Cut":
        change = boundary.snip_metadata
        return cls(
            conversation=conversation,
            id=short_id(boundary.uuid),
            trigger=change.trigger,
            reason=change.reason,
            tokens_freed=change.tokens_freed,
            thinking_dropped=change.thinking_dropped,
            messages_removed=len(change.removed_uuids),
            results_cleared=change.results_cleared,
        )

    def __str__(self) -> str:
        return (
            f"Cut {self.id} in {self.conversation} freed {self.tokens_freed:,} tokens ({self.trigger}): {self.reason}"
        )


OnCut = Callable[[Cut], object]


def announce(cut: Cut, on_cut: OnCut | None, warn: Callable[[str], object]) -> None:
    """The cut is stored, and a request is waiting, so no listener's failure goes any further."""
    for name, tell in (("A logging handler", _logged), ("OpenTelemetry", _traced), ("`on_cut`", on_cut)):
        try:
            if tell:
                tell(cut)
        except Exception as error:
            warn(f"{name} raised {type(error).__name__}. The cut stands, and the conversation goes on.")
            _log.debug("Its traceback:", exc_info=True)


def _logged(cut: Cut) -> None:
    _log.info("%s", cut, extra={"ctxsnip_cut": cut})


def _traced(cut: Cut) -> None:
    # A program that has not loaded it has set up no exporter, and need not wait for the import.
    if "opentelemetry" not in sys.modules:
        return
    from opentelemetry import metrics, trace

    attributes = {f"ctxsnip.{name}": getattr(cut, name) for name in Cut.__slots__}
    trace.get_tracer("ctxsnip").start_span("ctxsnip.cut", attributes=attributes).end()
    meter, by_trigger = metrics.get_meter("ctxsnip"), {"ctxsnip.trigger": cut.trigger}
    meter.create_counter("ctxsnip.cuts", "{cut}").add(1, by_trigger)
    meter.create_counter("ctxsnip.tokens_freed", "{token}").add(max(0, cut.tokens_freed), by_trigger)
