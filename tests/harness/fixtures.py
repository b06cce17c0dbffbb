"""Fixtures that run a test in every dialect and through every door, and decorators that narrow that down."""

import contextlib
import itertools
import time

import pytest

from tests.fakes import Clock
from tests.harness.agent import Agent
from tests.harness.client import client_through
from tests.harness.dialect import DIALECTS
from tests.harness.door import DOORS, Library


def dialects(*chosen):
    return pytest.mark.parametrize("dialect", chosen, ids=repr)


def doors(*chosen):
    return pytest.mark.parametrize("door", chosen, ids=lambda door: door.id)


def _load_no_certificates(monkeypatch):
    """The fakes speak plain HTTP, and reading a company's certificates would be most of a proxy's start."""
    monkeypatch.delenv("NODE_EXTRA_CA_CERTS", raising=False)


@pytest.fixture(params=DIALECTS, ids=repr)
def dialect(request):
    return request.param


@pytest.fixture(params=DOORS, ids=lambda door: door.id)
def door(request):
    return request.param


@pytest.fixture
def start(dialect, door, tmp_path, monkeypatch):
    """Start clients, each with a store of its own. A test that expects refusals takes them off `fake.rejections`."""
    clients = []
    _load_no_certificates(monkeypatch)
    with contextlib.ExitStack() as stack:

        def start(fake=None, **options):
            store = tmp_path / f"logs{len(clients)}"
            clients.append(stack.enter_context(client_through(door, store, fake, dialect=dialect, **options)))
            return clients[-1]

        yield start
    assert [error.message for each in clients for error in each.fake.rejections] == []


@pytest.fixture
def client(start):
    return start()


@pytest.fixture
def make_agent(dialect, door, tmp_path, monkeypatch):
    """Start agents with automatic cuts on. None may meet a refusal or a warning."""
    agents, numbers, clock = [], itertools.count(), Clock()
    _load_no_certificates(monkeypatch)
    if door is not Library:
        monkeypatch.setattr(time, "time", clock)  # a proxy takes no clock
    with contextlib.ExitStack() as stack:

        def make_agent(fake=None, *, lifetime="5m", **options):
            options |= {"clock": clock} if door is Library else {}
            opened = door(fake or dialect.fake(clock=clock), str(tmp_path / f"logs{next(numbers)}"), **options)
            agents.append(Agent(stack.enter_context(contextlib.closing(opened)), dialect, clock, lifetime))
            return agents[-1]

        yield make_agent
        assert [error.message for each in agents for error in each.fake.rejections] == []
        assert [warning for each in agents for warning in each.door.warnings] == []


@pytest.fixture
def agent(make_agent):
    return make_agent()
