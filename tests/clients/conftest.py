import pytest

from tests.clients.machine import Machine
from tests.fakes import serve


@pytest.fixture
def machine(tmp_path, tmp_path_factory):
    with serve() as dead_end:
        machine = Machine(tmp_path, dead_end.url)
        # Shared, since each new home would spend half a second on the table of prices.
        (prices := tmp_path_factory.getbasetemp() / "prices").mkdir(exist_ok=True)
        (machine.home / ".cache").mkdir()
        (machine.home / ".cache/ctxsnip").symlink_to(prices)
        yield machine


@pytest.fixture
def claude(machine):
    machine.install("claude")
    machine.env |= {
        "ANTHROPIC_API_KEY": "dummy-key",
        "ANTHROPIC_BASE_URL": machine.env["HTTPS_PROXY"],
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }
    return machine


@pytest.fixture
def codex(machine):
    machine.install("codex")
    machine.env["CODEX_API_KEY"] = "dummy-key"
    quiet = "analytics.enabled = false\nfeatures = {plugins = false, apps = false}\n"
    config = machine.write(machine.home / ".codex/config.toml", quiet)
    machine.configure = lambda text: config.write_text(quiet + text)
    return machine


@pytest.fixture
def opencode(machine):
    machine.install("opencode")
    machine.env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
    return machine
