import pytest

from ctxsnip import prices
from tests.clients.conftest import claude, codex, machine, opencode  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def price_list():
    """Read once, before each test's own home would have it cached afresh."""
    prices.warm_up()


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    """New transcripts go to the client's own folder by default."""
    monkeypatch.setenv("HOME", str(tmp_path / "scratch-home"))
    monkeypatch.chdir(tmp_path)
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "scratch-home"
