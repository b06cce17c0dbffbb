"""Totals over all tenants. They are plain numbers until Prometheus asks, since its client is slow to load."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from ctxsnip.proxy.visit import Visit

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0)
_KINDS = ("fresh", "cache_read", "cache_write", "output")


class Metrics:
    def __init__(self) -> None:
        self.warnings = self._cuts = self._removed = 0
        self._requests: Counter[tuple[str, int]] = Counter()
        self._tokens = dict.fromkeys(_KINDS, 0)
        self._counts: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(_BUCKETS) + 1))
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._gauges: dict[str, tuple[str, float]] = {}

    def count(self, visit: Visit) -> None:
        self._requests[visit.route, visit.status] += 1
        self._counts[visit.route][bisect_left(_BUCKETS, visit.seconds)] += 1
        self._seconds[visit.route] += visit.seconds
        self._cuts += visit.cut
        self._removed += visit.removed_tokens
        for kind in _KINDS:
            self._tokens[kind] += getattr(visit, f"{kind}_tokens")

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
