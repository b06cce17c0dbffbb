import os

import pytest

from tests.live import model
from tests.live.servers import LLAMA_SERVER, llama_server


@pytest.fixture(scope="session")
def window():
    return 8192


@pytest.fixture(scope="module")
def llama(tmp_path_factory, window):
    """The port of a real `llama-server`."""
    if not LLAMA_SERVER.is_file():
        reason = "llama.cpp is not installed: .venv/bin/python scripts/install-llama"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    folder = tmp_path_factory.mktemp("llama")
    model.write(folder / "tiny.gguf")
    with llama_server(folder / "tiny.gguf", window, folder) as port:
        yield port
