import dataclasses
import inspect
import subprocess
import sys
import typing
from pathlib import Path

import msgspec
import pytest

import ctxsnip
from ctxsnip import CtxsnipError, Options, Session


def test_the_types_hold_and_a_wrong_name_fails_them(pytestconfig):
    """In the project's folder, mypy has the cache that `make lint` has filled."""
    command = [sys.executable, "-m", "mypy", "--strict", Path(__file__).with_name("typed_use.py")]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert checked.returncode == 0, checked.stdout


def ours_in(hint):
    if isinstance(hint, type) and hint.__module__.startswith("ctxsnip."):
        yield hint
    for inner in typing.get_args(hint) or (hint if isinstance(hint, list) else ()):
        yield from ours_in(inner)


def hints_of(thing):
    if not isinstance(thing, type):
        return list(typing.get_type_hints(thing).values()) if inspect.isfunction(thing) else [thing]
    members = [each.fget if isinstance(each, property) else each for _, each in inspect.getmembers(thing)]
    public = [each for each in members if inspect.isroutine(each) and getattr(each, "__module__", None)]
    public = [each for each in public if each.__name__ == "__init__" or not each.__name__.startswith("_")]
    public = [each for each in public if each.__qualname__ != "Totals.of"]  # it is how ctxsnip itself makes one
    is_record = dataclasses.is_dataclass(thing) or issubclass(thing, msgspec.Struct | dict)
    return [
        hint for each in [*public, *([thing] if is_record else [])] for hint in typing.get_type_hints(each).values()
    ]


def test_every_type_that_the_api_takes_or_returns_is_exported():
    exported = [getattr(ctxsnip, name) for name in ctxsnip.__all__]
    used = {kind for thing in exported for hint in hints_of(thing) for kind in ours_in(hint)}
    assert Options in used
    assert sorted(kind.__name__ for kind in used if kind not in exported) == []


def test_every_error_that_reaches_a_caller_is_exported():
    for name in ("DamagedLog", "NoSuchConversation", "NotUnderstood", "PastLimit", "StoreUnavailable"):
        assert issubclass(getattr(ctxsnip, name), CtxsnipError)


def test_a_misspelt_name_or_keyword_is_an_error():
    with pytest.raises(ImportError):
        from ctxsnip import Sesion  # noqa: F401
    with pytest.raises(TypeError, match="windw"):
        Session(store=":memory:", windw=1000)


def test_keywords_go_over_options():
    request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    assert Session(store=":memory:", options=Options(shadow=True)).prepare(request) == request
    assert Session(store=":memory:", options=Options(shadow=True), shadow=False).prepare(request) != request
