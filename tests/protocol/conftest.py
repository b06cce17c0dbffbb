import pytest

from tests.harness import Library, Proxied, client_through


@pytest.fixture(params=[Library, Proxied], ids=["library", "proxy"])
def door(request):
    return request.param


@pytest.fixture
def client(door, tmp_path):
    """Every test of the protocol runs through both doors, and ends with nothing rejected unless it says so."""
    with client_through(door, tmp_path / "logs") as client:
        yield client
        assert not client.fake.rejections
