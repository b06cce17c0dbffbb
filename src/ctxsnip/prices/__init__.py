"""Looks a model up, and hands plain values on."""

import re
from dataclasses import replace
from functools import lru_cache

from ctxsnip.core.cost import LONG_WINDOW, Model
from ctxsnip.core.options import PRICE_NAMES, Options
from ctxsnip.core.windows import ENDLESS, Chosen
from ctxsnip.prices import clients
from ctxsnip.prices.table import Prices, spelling, table

# What gateways and clouds put around a model's name.
_WRAPPING = re.compile(r"(.*/|^)([\w-]+\.)?anthropic\.|.*/|\[1m\]$|[@:].*")
_RELEASE = re.compile(r"(-(\d{8}|\d{4}-\d\d-\d\d|latest))?((?<=\d)-v\d)?$")
# A name of Bedrock's, and one of Vertex AI's with its date or its location.
_BEDROCK, _VERTEX = re.compile(r"(^|[./])anthropic\.claude|^arn:aws"), re.compile(r"claude[^@]*@")
_GLOBAL = re.compile(r"\bglobal\.anthropic\.|@\d+(\[1m\])?$|@(latest|default)")
# From this version on, both charge more outside their global endpoints, and Bedrock has the one-hour cache.
_RECENT, _REGIONAL = (4, 5), 1.1
# Caches that outlast the usual ten minutes, in seconds.
_LIVES = {"gpt-5-5": 3600, "deepseek": 86_400}
_A_REPLY = 7000
_Overrides = tuple[tuple[str, float], ...]


def look_up(
    name: str,
    dialect: str,
    options: Options,
    client: str = "",
    chosen: Chosen | None = None,
    seen: int = 0,
    passed: int = 0,
) -> Model:
    """A name that ends in "[1m]" has the long window.

    `chosen` is what the client's settings say, `seen` the size at which it was seen to compact, and `passed` the
    largest at which it did not.
    """
    chosen, overrides = chosen or Chosen(), tuple((options.prices or {}).items())
    if passed:
        listed = _model(name, dialect, None, overrides).window
        if not any(chosen) and passed > min(clients.own_window(client, name) or listed, listed):
            chosen = ENDLESS  # its window is not the default, and only a compaction can show how large it is
        if passed > listed:  # the provider took more than the list allows
            name = name.removesuffix("[1m]") + "[1m]"
    seen = 0 if client in clients.COUNT_UNCUT else seen
    return _in_client(name, dialect, options.window, overrides, client, chosen, seen)


@lru_cache(maxsize=256)
def _in_client(
    name: str, dialect: str, given: int | None, overrides: _Overrides, client: str, chosen: Chosen, seen: int
) -> Model:
    model = _model(name, dialect, given, overrides)
    most = model.window if model.known or given else max(model.window, chosen.limit)
    window = min(given or chosen.window or clients.own_window(client, name) or most, most)
    usual = clients.compacts_at(client, window)
    limit = min(window if chosen.limit and not given else usual, clients.chosen_limit(chosen, most), seen or window)
    if limit < usual or client in ("claude", "opencode"):
        # Cutting starts at four fifths of a window, and must come a reply's length before the compaction.
        window = min(window, max(limit, (limit - _A_REPLY) * 5 // 4))
    has_own = window < most or chosen.limit or (client in clients.CODING_AGENTS and chosen != ENDLESS)
    return replace(model, client_window=window if has_own else 0, compacts_at=limit)


@lru_cache(maxsize=256)
def plain_name(name: str) -> str:
    """Return a model's name as its maker has it, with no date."""
    return _RELEASE.sub("", spelling(_WRAPPING.sub("", name.lower())))


def warm_up() -> None:
    """Load what the first look-up would otherwise wait for."""
    table()


@lru_cache(maxsize=256)
def _model(name: str, dialect: str, window: int | None, overrides: _Overrides) -> Model:
    given = dict(overrides)
    key = spelling(_WRAPPING.sub("", name.lower()))
    breakpoints = dialect == "anthropic" or key.startswith("claude")
    # Resellers list dated names, at times with other windows, so the maker's plain name comes first.
    row = table().get(plain_name(name)) or table().get(key)
    model = _listed(key, row, breakpoints) if row else Model(cache="breakpoints" if breakpoints else "end")
    model = _on_cloud(model, name.lower())
    if "input" in given:
        # The other prices keep their proportion to it.
        share = given["input"] / model.input
        given = {each: getattr(model, each) * share for each in PRICE_NAMES} | given
    window = window or (max(model.window, LONG_WINDOW) if name.endswith("[1m]") else model.window)
    return replace(model, window=window, known=model.known or "input" in given, **given)  # type: ignore[arg-type]


def _on_cloud(model: Model, name: str) -> Model:
    """Apply what Bedrock and Vertex AI document. A profile whose model is unknown counts as an old one."""
    bedrock, version = _BEDROCK.search(name), clients.claude_version(name)
    if not (bedrock or _VERTEX.search(name)):
        return model
    if version < _RECENT:
        return replace(model, has_hour=not bedrock and version >= (4, 0))
    if _GLOBAL.search(name):
        return model
    return replace(model, **{each: round(getattr(model, each) * _REGIONAL, 6) for each in PRICE_NAMES})


def _listed(key: str, row: Prices, breakpoints: bool) -> Model:
    return Model(
        window=row.window or Model().window,
        input=row.input,
        output=row.output,
        read=row.read or row.input,
        write=row.write or row.input,
        write_hour=row.write_hour or (2 * row.input if row.write else row.input),
        # OpenAI's models that charge for writes keep entries only where a request ended.
        cache="breakpoints" if breakpoints and row.write else "end" if row.write else "anywhere",
        life=next((life for start, life in _LIVES.items() if key.startswith(start)), 1800 if row.write else 600),
        known=True,
        steps=row.steps,
    )
