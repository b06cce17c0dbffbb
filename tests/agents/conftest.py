import pytest

from tests.clients.machine import Machine
from tests.fakes import serve


@pytest.fixture
def machine(tmp_path):
    with serve() as dead_end:
        made = Machine(tmp_path, dead_end.url)
        made.env |= {"OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        yield made
        assert [path for _, path, *_ in dead_end.others] == []
