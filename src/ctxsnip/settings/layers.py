"""What one source of settings says, and how several add up."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ctxsnip.core.options import OPTION_NAMES, BadSetting, Key, Options, is_number, known_keys, switch


class Layer(NamedTuple):
    values: Mapping[str, Any]
    # For people: the flag, the variable, or the file and line that set a key.
    where: Callable[[Key], str]


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


# An address may hold a password, so neither of these quotes it.
def _upstream(key: Key, value: Any) -> str:
    if not (isinstance(value, str) and is_web_address(value)):
        raise BadSetting(key, "must be a URL that begins with http:// or https://.")
    return value


def _store(key: Key, value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise BadSetting(key, "must be a folder or a postgresql:// URL, in quotes.")
    return value


def _above_zero(key: Key, value: Any) -> float:
    if not (is_number(value) and value > 0):
        raise BadSetting(key, f"must be a number above zero, not {value!r}.")
    return float(value)


# The settings of a proxy as a whole. All others are `Options`.
_CHECKS: dict[str, Callable[[Key, Any], Any]] = {
    "upstream": _upstream,
    "own_tools": switch,
    "sign_aws": switch,
    "store": _store,
    "keep_days": _above_zero,
    "keep_megabytes": _above_zero,
}
NAMES = (*OPTION_NAMES, *_CHECKS)
# A project's file comes with somebody else's repository. A regular expression is a program too: it can run for ever.
USER_ONLY = (*_CHECKS, "tool_output")
# A proxy reads these once, since open conversations depend on them.
AT_START = ("upstream", "own_tools", "sign_aws", "store")


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values as they are kept, or raise BadSetting."""
    known_keys((), values, NAMES)
    options = options_in(values)
    return {
        name: _CHECKS[name]((name,), value) if name in _CHECKS else getattr(options, name)
        for name, value in values.items()
    }


def options_in(values: Mapping[str, Any]) -> Options:
    return Options(**{name: value for name, value in values.items() if name in OPTION_NAMES})


def added_up(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The first to set a key wins. Lists are joined, and tables are added up key by key."""
    total: dict[str, Any] = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        values = [table[name] for table in tables if name in table]
        if isinstance(values[0], Mapping):
            total[name] = added_up(values)
        elif isinstance(values[0], tuple):
            total[name] = tuple(dict.fromkeys(each for value in values for each in value))
        else:
            total[name] = values[0]
    return total


def in_force(layers: Sequence[Layer]) -> Iterator[tuple[Key, Any, str]]:
    """Yield each value that counts, with its source. A list comes once for each layer that adds to it."""
    seen: set[Key] = set()
    for layer in layers:
        for key, value in _leaves(layer.values):
            if key not in seen or isinstance(value, tuple):
                seen.add(key)
                yield key, value, layer.where(key)


def _leaves(table: Mapping[str, Any]) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        inner = _leaves(value) if isinstance(value, Mapping) else [((), value)]
        yield from (((name, *key), each) for key, each in inner)
