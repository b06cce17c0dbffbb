import pytest

from tests.harness import Proxied, client_through


@pytest.fixture
def client(tmp_path):
    with client_through(Proxied, tmp_path / "logs") as client:
        yield client
