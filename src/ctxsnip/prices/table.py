"""The price list of genai-prices, as a small table.

That library takes 100 MB and over half a second to load, so a child process reads it, and the table is kept in the
user's cache folder until the library or the month changes.
"""

import os
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

import msgspec
from msgspec import Struct

# Where several list a model, its maker comes first.
_MAKERS = ("anthropic", "openai", "google", "deepseek", "mistral", "x-ai", "moonshotai", "zai", "minimax", "openrouter")
_loading = threading.Lock()


class Prices(Struct, frozen=True, array_like=True):
    """Zero stands for what the list does not say."""

    window: int
    input: float
    output: float
    read: float
    write: float
    write_hour: float
    steps: tuple[tuple[int, float, float], ...]


def spelling(name: str) -> str:
    return name.lower().rpartition("/")[2].replace(".", "-")


def table() -> dict[str, Prices]:
    with _loading:
        return _load()


@cache
def _load() -> dict[str, Prices]:
    import subprocess

    from platformdirs import user_cache_path

    spec = find_spec("genai_prices")
    sources = [path for path in (spec and spec.origin, __file__) if path and os.path.exists(path)]
    edition = zlib.crc32(repr([time.gmtime()[:2], *map(os.path.getmtime, sources)]).encode())
    path = user_cache_path("ctxsnip") / f"prices-{edition:08x}.json"
    decode = msgspec.json.Decoder(dict[str, Prices]).decode
    with suppress(OSError, msgspec.DecodeError):
        return decode(path.read_bytes())
    try:
        if getattr(sys, "frozen", False) or not sys.executable:
            return _read_library()
        command = [sys.executable, "-P", __file__]
        data = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60).stdout
        rows = decode(data)
    except (OSError, subprocess.SubprocessError, msgspec.DecodeError):
        return _read_library()
    with suppress(OSError):  # a torn file is not decoded, and is made again
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return rows


def _read_library() -> dict[str, Prices]:
    from datetime import UTC, datetime

    from genai_prices.data_snapshot import get_snapshot

    providers = {provider.id: provider for provider in get_snapshot().providers}
    rows: dict[str, Prices] = {}
    for provider in (providers[name] for name in dict.fromkeys([*_MAKERS, *providers]) if name in providers):
        listed = [(model, _row(model, model.get_prices(datetime.now(UTC)))) for model in provider.models]
        names = [(model.id, row) for model, row in listed]
        names += [(alias, row) for model, row in listed for alias in _aliases(model.match)]
        for name, row in names:
            if row.input:
                rows.setdefault(spelling(name), row)
    return rows


def _aliases(clause: Any) -> Iterator[str]:
    for inner in getattr(clause, "or_", ()):
        yield from _aliases(inner)
    yield from filter(None, (getattr(clause, field, "") for field in ("equals", "starts_with")))


def _row(model: Any, prices: Any) -> Prices:
    fields = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
    listed = [getattr(prices, field, None) or 0 for field in fields]
    fresh, output, read, write, hour = (float(getattr(price, "base", price)) for price in listed)
    starts = sorted({tier.start for price in listed[:2] for tier in getattr(price, "tiers", ())}, reverse=True)
    steps = tuple((start, _multiple(listed[0], start), _multiple(listed[1], start)) for start in starts)
    return Prices(model.context_window or 0, fresh, output, read, write, hour, steps)


def _multiple(price: Any, start: int) -> float:
    """Return how much dearer a price is just above this size of prompt."""
    reached = [(tier.start, float(tier.price)) for tier in getattr(price, "tiers", ()) if tier.start <= start]
    return max(reached)[1] / float(price.base) if reached and price.base else 1.0


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(_read_library()))
