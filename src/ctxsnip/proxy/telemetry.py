"""What a serving proxy says about itself: lines on standard error, and metrics."""

import logging
import sys
import time
import traceback
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from msgspec import Struct, to_builtins

from ctxsnip.conversation.request import Request
from ctxsnip.core.codec import dumps
from ctxsnip.core.entries import timestamp

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0)
_KINDS = ("fresh", "cache_read", "cache_write", "output")
# As nginx has it.
HUNG_UP = 499


class Access(Struct, omit_defaults=True):
    """What may be said about a request: figures and names of our own, never a path or a header."""

    # A dialect's name, "mcp", "health", "metrics" or "other".
    route: str
    status: int
    seconds: float = 0.0
    tenant: str = ""
    conversation: str = ""
    # As the provider reported them.
    fresh_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    # Estimated: how much less was sent than the client had sent.
    removed_tokens: int = 0
    # This request was the first under a new boundary.
    cut: bool = False

    def note(self, conversation: str, request: Request) -> None:
        self.conversation, self.cut = conversation, request.follows_cut
        if response := request.response:
            self.removed_tokens = max(0, response.whole_estimate - response.estimate)
            if usage := response.usage:
                self.fresh_tokens, self.output_tokens = usage.fresh, usage.output
                self.cache_read_tokens, self.cache_write_tokens = usage.read, usage.written


class Logger:
    """Writes lines of text or JSON to standard error. In another program it has no `style`, and writes nothing."""

    def __init__(self, style: str | None = None, on_warning: Callable[[str], object] = lambda _: None) -> None:
        self._style, self._on_warning = style, on_warning

    def say(self, level: str, text: str, **fields: Any) -> None:
        """The fields are for machines: the text must do without them."""
        if level != "info":
            self._on_warning(text)
        line = text if level == "info" else f"ctxsnip: {text}"
        if self._style == "json":
            line = dumps({"time": timestamp(time.time()), "level": level, "message": text, **fields}).decode()
        if self._style:
            with suppress(OSError):  # a full disk or a closed pipe must not fail the request
                sys.stderr.write(f"{line}\n")

    def access(self, access: Access) -> None:
        if self._style == "json" and (access.route not in ("health", "metrics") or access.status != 200):
            self.say("info", "request", **to_builtins(access))


class Libraries(logging.Handler):
    """Passes on where a library failed, but not its words: aiohttp quotes malformed headers, keys and all."""

    def __init__(self, log: Logger) -> None:
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        kind, _, trace = record.exc_info or (None, None, None)
        frames = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in traceback.walk_tb(trace)]
        where = frames[-1] if frames else f"{record.module}:{record.lineno}"
        text = f"{record.name} reports {kind.__name__ if kind else 'a problem'} at {where}."
        self._log.say(record.levelname.lower(), text, frames=frames)


class Metrics:
    """Totals over all tenants. They are plain numbers until Prometheus asks, since its client is slow to load."""

    def __init__(self) -> None:
        self.warnings = self._cuts = self._removed = 0
        self._requests: Counter[tuple[str, int]] = Counter()
        self._tokens = dict.fromkeys(_KINDS, 0)
        self._counts: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(_BUCKETS) + 1))
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._gauges: dict[str, tuple[str, float]] = {}

    def count(self, access: Access) -> None:
        self._requests[access.route, access.status] += 1
        self._counts[access.route][bisect_left(_BUCKETS, access.seconds)] += 1
        self._seconds[access.route] += access.seconds
        self._cuts += access.cut
        self._removed += access.removed_tokens
        for kind in _KINDS:
            self._tokens[kind] += getattr(access, f"{kind}_tokens")

    def text(self, **gauges: tuple[str, float]) -> bytes:
        """Each gauge is its help and its present value."""
        from prometheus_client import PROCESS_COLLECTOR, generate_latest

        self._gauges = gauges
        return generate_latest(self) + generate_latest(PROCESS_COLLECTOR)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        requests = CounterMetricFamily("ctxsnip_requests", "Requests that have ended.", labels=["route", "status"])
        for (route, status), count in self._requests.items():
            requests.add_metric([route, str(status)], count)
        seconds = HistogramMetricFamily("ctxsnip_request_seconds", "With the provider's time.", labels=["route"])
        for route, counts in self._counts.items():
            buckets = zip([*map(str, _BUCKETS), "+Inf"], accumulate(counts), strict=True)
            seconds.add_metric([route], list(buckets), self._seconds[route])
        tokens = CounterMetricFamily("ctxsnip_tokens", "As providers reported them.", labels=["kind"])
        for kind, count in self._tokens.items():
            tokens.add_metric([kind], count)
        yield from (requests, seconds, tokens)
        yield CounterMetricFamily("ctxsnip_removed_tokens", "Estimated tokens left out of requests.", self._removed)
        yield CounterMetricFamily("ctxsnip_cuts", "Responses that were the first under a new cut.", self._cuts)
        yield CounterMetricFamily("ctxsnip_warnings", "Distinct warnings.", self.warnings)
        for name, (meaning, value) in self._gauges.items():
            yield GaugeMetricFamily(f"ctxsnip_{name}", meaning, value)
