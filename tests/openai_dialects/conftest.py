import itertools

import pytest

from tests.openai_dialects.agents import CHAT, RESPONSES, WAYS, Agent


@pytest.fixture
def start(tmp_path):
    """Start agents. No provider may have refused a request by the end of the test, unless the test says so."""
    agents, numbers = [], itertools.count()

    def start(form, way, fake=None, **options):
        agents.append(Agent(form, way, tmp_path / str(next(numbers)), fake, **options))
        return agents[-1]

    yield start
    for agent in agents:
        agent.link.close()
    assert [error.message for agent in agents for error in agent.fake.rejections] == []


@pytest.fixture(params=[RESPONSES, CHAT], ids=lambda form: form.name)
def form(request):
    return request.param


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def agent(start, form, way):
    return start(form, way, auto=False)
