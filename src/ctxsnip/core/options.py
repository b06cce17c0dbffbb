"""What a user may choose. The library, the proxy and `replay` all take the same."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, Literal, Self, TypedDict, get_args

from ctxsnip.core.errors import CtxsnipError

Cutting = Literal["lean", "balanced", "careful"]
# "read" changes nothing, so it can be called again. "write" may change something. "keep" is never cut unasked.
ToolKind = Literal["read", "write", "keep"]
# After a cut, "drop" leaves out all earlier thinking from there on, and "keep" none. "auto" goes by the model.
Thinking = Literal["auto", "drop", "keep"]
PRICE_NAMES = ("input", "output", "read", "write", "write_hour")
LEAST_BUDGET = 1000
# No pattern for a tool's output may match these.
_TYPED = ("", "Please go on.", "yes")


class ModelOptions(TypedDict, total=False):
    """`window` and `prices`, for some models only."""

    window: int
    prices: Mapping[str, float]


class OptionKeywords(TypedDict, total=False):
    """`Options`, where they are given as keywords."""

    auto: bool
    cutting: Cutting
    budget: int | None
    shadow: bool
    hour_cache: bool
    thinking: Thinking
    tool_kinds: Mapping[str, ToolKind]
    keep_tools: Collection[str]
    keep_files: Collection[str]
    tool_output: Collection[str]
    window: int | None
    prices: Mapping[str, float] | None
    models: Mapping[str, ModelOptions]


class BadSetting(CtxsnipError):
    """`key` leads to the setting: its name, and any names inside it."""

    def __init__(self, key: tuple[str, ...], problem: str) -> None:
        super().__init__(f"`{'.'.join(key)}` {problem}")
        self.key, self.problem = key, problem


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    # False is the plain protocol: only the model or the user cuts, and cache breakpoints are left alone.
    auto: bool = True
    # "lean" cuts more and saves more, and the model misses more. "careful" does the opposite.
    cutting: Cutting = "balanced"
    # The most tokens that a prompt should have, however large the window.
    budget: int | None = None
    # Make no new change to any request, and record what would have been saved.
    shadow: bool = False
    # Ask for the one-hour cache where the conversation's pauses make that pay.
    hour_cache: bool = True
    thinking: Thinking = "auto"
    # By a glob of a tool's name. A plain name counts first, and then the first glob that matches.
    tool_kinds: Mapping[str, ToolKind] = field(default_factory=dict)
    # Globs of the tools whose rounds, and of the files whose text, are never cut automatically.
    keep_tools: Collection[str] = ()
    keep_files: Collection[str] = ()
    # Regular expressions. A user message that begins with a match is a tool's output, and no person's words.
    tool_output: Collection[str] = ()
    # In place of what the price list says of the model: its window in tokens, and dollars a million tokens.
    window: int | None = None
    prices: Mapping[str, float] | None = None
    # The same by a glob of the model's name, for where those two are not given.
    models: Mapping[str, ModelOptions] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            object.__setattr__(self, name, check((name,), getattr(self, name)))

    def but(self, chosen: Mapping[str, Any]) -> Self:
        """Return these options with some changed. A name that is no option is an error."""
        known_keys((), chosen, OPTION_NAMES)
        return replace(self, **chosen) if chosen else self

    def keeps_tool(self, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self.keep_tools) or by_glob(self.tool_kinds, name) == "keep"

    def keeps_file(self, path: str) -> bool:
        """A glob may match the path's end only, since a shell names files from wherever it stands."""
        path = "/" + path.replace("\\", "/")
        globs = (glob.removeprefix("./").lstrip("/").replace("**/", "*") for glob in self.keep_files)
        return any(fnmatchcase(path, f"*/{glob}*" if glob.endswith("/") else f"*/{glob}") for glob in globs)

    def for_model(self, model: str) -> Self:
        """Return these options with the `window` and `prices` that hold for this model."""
        if not (own := by_glob(self.models, model.removesuffix("[1m]"))):
            return self
        prices = {**own.get("prices", {}), **(self.prices or {})}
        return replace(self, window=self.window or own.get("window"), prices=prices or None, models={})


OPTION_NAMES = tuple(each.name for each in fields(Options))
Key = tuple[str, ...]


def by_glob(table: Mapping[str, Any], name: str) -> Any:
    """Return the value for this very name, or else for the first glob that matches it, or else None."""
    if name in table:
        return table[name]
    return next((value for glob, value in table.items() if fnmatchcase(name, glob)), None)


def known_keys(key: Key, given: Any, names: Collection[str]) -> None:
    for name in _table(key, given):
        if name not in names:
            close = get_close_matches(name, names, 1)
            hint = f"Did you mean `{close[0]}`?" if close else f"The names here are {', '.join(names)}."
            raise BadSetting((*key, name), f"is not a setting. {hint}")


def _table(key: Key, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) and name for name in value):
        raise BadSetting(key, f"must be a table of names and values, not {value!r}.")
    return value


def switch(key: Key, value: Any) -> bool:
    # Programs have always been able to give 0, 1 and None.
    if value not in (True, False, None):
        raise BadSetting(key, f"must be true or false, not {value!r}.")
    return bool(value)


def _one_of(choices: Any) -> Callable[[Key, Any], Any]:
    def check(key: Key, value: Any) -> Any:
        if value not in (names := get_args(choices)):
            raise BadSetting(key, f"must be {', '.join(names[:-1])} or {names[-1]}, not {value!r}.")
        return value

    return check


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _tokens(least: int) -> Callable[[Key, Any], int | None]:
    def check(key: Key, value: Any) -> int | None:
        if value is not None and not (is_number(value) and value >= least):
            raise BadSetting(key, f"must be a number of tokens, at least {least:,}, not {value!r}.")
        return None if value is None else int(value)

    return check


def _texts(key: Key, value: Any) -> tuple[str, ...]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    texts = tuple(value) if is_list else (value,)
    if not all(isinstance(each, str) for each in texts):
        raise BadSetting(key, f"must be a list of texts, not {value!r}.")
    return texts


def _patterns(key: Key, value: Any) -> tuple[str, ...]:
    for pattern in (patterns := _texts(key, value)):
        try:
            matches_all = any(re.match(pattern, text) for text in _TYPED)
        except re.error as error:
            raise BadSetting(key, f"has {pattern!r}, which is no regular expression: {error}.") from None
        if matches_all:
            raise BadSetting(key, f"has {pattern!r}, which would match what a person types too.")
    return patterns


def _kinds(key: Key, value: Any) -> dict[str, ToolKind]:
    return {name: _one_of(ToolKind)((*key, name), kind) for name, kind in _table(key, value).items()}


def _prices(key: Key, value: Any) -> dict[str, float] | None:
    if value is None:
        return None
    known_keys(key, value, PRICE_NAMES)
    for name, price in value.items():
        if not is_number(price) or price < 0:
            raise BadSetting((*key, name), f"must be dollars a million tokens, zero or more, not {price!r}.")
    return dict(value)


def _models(key: Key, value: Any) -> dict[str, Any]:
    for model, own in _table(key, value).items():
        known_keys((*key, model), own, ("window", "prices"))
    return {
        model: {name: _CHECKS[name]((*key, model, name), each) for name, each in own.items() if each is not None}
        for model, own in value.items()
    }


# Each raises BadSetting, or returns the value as it is kept.
_CHECKS: dict[str, Callable[[Key, Any], Any]] = {
    "auto": switch,
    "cutting": _one_of(Cutting),
    "budget": _tokens(LEAST_BUDGET),
    "shadow": switch,
    "hour_cache": switch,
    "thinking": _one_of(Thinking),
    "tool_kinds": _kinds,
    "keep_tools": _texts,
    "keep_files": _texts,
    "tool_output": _patterns,
    "window": _tokens(1),
    "prices": _prices,
    "models": _models,
}
