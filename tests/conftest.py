"""Fixtures for every test: a home that is not the user's, and an empty store of each kind."""

import gc
import importlib.util
import os

import pytest

from tests.fakes import ids
from tests.postgres.server import Postgres, find_programs


@pytest.fixture(scope="session", autouse=True)
def _no_real_home(tmp_path_factory):
    """Also covers fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CTXSNIP_HOME", str(tmp_path_factory.mktemp("home")))
        for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):  # `serve` reads the clients' windows there
            patch.setenv(name, str(tmp_path_factory.mktemp("client")))
        for name in [name for name in os.environ if name.startswith("CTXSNIP_") and name != "CTXSNIP_HOME"]:
            patch.delenv(name)
        for name in ("CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "OPENCODE_PID"):  # an agent may be running the tests
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def ctxsnip_home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("CTXSNIP_HOME", str(home))
    return home


@pytest.fixture(scope="session")
def postgres():
    """One server for each test process. A test that stops it must start it again."""
    if not (find_programs() and importlib.util.find_spec("psycopg")):
        reason = "PostgreSQL is not installed: apt-get install postgresql, and pip install 'ctxsnip[postgres]'"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_store(postgres):
    return postgres.empty_store()


@pytest.fixture(params=["files", "postgres"])
def store(request, tmp_path):
    """An empty store, as the text that `Session(store=...)` and `--store` take."""
    return str(tmp_path / "store") if request.param == "files" else request.getfixturevalue("postgres_store")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Set TEST_SEED to try other ids."""
    ids.seed(item.nodeid + os.environ.get("TEST_SEED", ""))


def pytest_collection_finish():
    """The frameworks that were imported hold a million objects, which each full collection would go through."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_xdist_auto_num_workers():
    """Tests of real clients and the page spend part of their time waiting."""
    return (os.cpu_count() or 1) + 1
