import pytest

from tests.policy.agent import Agent


@pytest.fixture
def make_agent(tmp_path):
    made = []

    def make(**options):
        made.append(Agent(tmp_path / str(len(made)), **options))
        return made[-1]

    yield make
    for agent in made:
        assert not agent.fake.rejections
        assert not agent.door.warnings


@pytest.fixture
def agent(make_agent):
    return make_agent()
