"""From the keywords that `Session` and the adapters take to a conversation's setup. A bad one is named at once."""

import inspect
import logging
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from ctxsnip.conversation.announcing import OnCut
from ctxsnip.conversation.choosing import Policy
from ctxsnip.conversation.redaction import Redact
from ctxsnip.conversation.setup import Hooks as Hooks, Setup
from ctxsnip.conversation.summariser import Summarise
from ctxsnip.core.options import OPTION_NAMES, BadSetting, OptionKeywords, Options, is_number, known_keys
from ctxsnip.store.opening import StoreSpec


class ProxyKeywords(OptionKeywords, total=False):
    """What an adapter takes that runs a proxy."""

    store: StoreSpec
    project: str | None
    on_cut: OnCut | None
    redact: Redact | None
    policy: Policy | None


class Keywords(ProxyKeywords, total=False):
    """What `Session` and every other adapter take."""

    options: Options | None
    summarise: Summarise | None
    clock: Callable[[], float] | None


class UnknownSetting(BadSetting, TypeError):
    """As for any keyword that a function does not take."""


# How many arguments each function is called with.
_FUNCTIONS = {"on_cut": 1, "redact": 1, "policy": 1, "summarise": 1, "clock": 0}


def setup_of(settings: Mapping[str, Any], names: Collection[str], client: str) -> Setup:
    """`names` are the keywords that the caller takes."""
    try:
        known_keys((), settings, names)
    except BadSetting as error:
        raise UnknownSetting(error.key, error.problem) from None
    given = {name: value for name, value in settings.items() if value is not None}
    for name in given.keys() & _FUNCTIONS.keys():
        _check_function(name, given[name])
    if not isinstance(options := given.get("options", Options()), Options):
        raise BadSetting(("options",), f"must be an `Options`, not {type(options).__name__}.")
    if not isinstance(project := given.get("project", os.getcwd()), str | os.PathLike):
        raise BadSetting(("project",), f"must be a folder, not {project!r}.")
    if isinstance(store := given.get("store"), str | os.PathLike) and os.path.isfile(os.path.expanduser(store)):
        raise BadSetting(("store",), f"must be a folder, and {store} is a file.")
    if "clock" in given and not is_number(now := given["clock"]()):
        raise BadSetting(("clock",), f"must return seconds, as `time.time` does, not {now!r}.")
    setup = Setup(
        options=options.but({name: value for name, value in settings.items() if name in OPTION_NAMES}),
        hooks=Hooks(**{each.name: given.get(each.name) for each in fields(Hooks)}),
        client=client,
        project=os.fspath(project),
        summarise=given.get("summarise"),
        warn=logging.getLogger("ctxsnip").warning,
        announces=True,
    )
    return replace(setup, clock=given.get("clock", setup.clock))


def _check_function(name: str, value: Any) -> None:
    if not callable(value):
        raise BadSetting((name,), f"must be a function, not {type(value).__name__}.")
    if name != "summarise" and is_async(value):
        raise BadSetting((name,), "must be a plain function, not an `async` one.")
    try:
        inspect.signature(value).bind(*range(_FUNCTIONS[name]))
    except TypeError:
        raise BadSetting((name,), f"must take {'one argument' if _FUNCTIONS[name] else 'no argument'}.") from None
    except ValueError:  # some built-in functions do not say what they take
        pass


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
