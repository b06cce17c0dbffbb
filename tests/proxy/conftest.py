import pytest

from tests.harness import Proxied, client_through
from tests.harness.fixtures import dialect

__all__ = ["dialect"]


@pytest.fixture
def client(tmp_path):
    with client_through(Proxied, tmp_path / "logs") as client:
        yield client
