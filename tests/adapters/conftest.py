import asyncio
import inspect
import logging
from contextlib import ExitStack

import pytest

from tests import fakes

FAKES = {"anthropic": fakes.Anthropic, "responses": fakes.Responses, "chat": fakes.Chat}


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run an async test. anyio's plugin would blame it for the clients that earlier tests left to the collector."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
    return True


@pytest.fixture(autouse=True)
def _nothing_leaves_the_machine(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")


@pytest.fixture
def served():
    """Start a provider's fake with a script, and return it and its URL."""
    with ExitStack() as stack:

        def start(provider, script=(), **options):
            fake = FAKES[provider](script, **options)
            return fake, stack.enter_context(fakes.serve(fake)).url

        yield start


@pytest.fixture
def warnings(caplog):
    return lambda: [
        each.message for each in caplog.records if each.name == "ctxsnip" and each.levelno >= logging.WARNING
    ]
