"""An adapter gives no session through which one user could reach another."""

import pytest

from ctxsnip import CtxsnipError
from tests.adapters.agents import OpenAIAgents, PydanticAI
from tests.adapters.test_every_adapter import every_adapter
from tests.harness.story import story


@every_adapter
async def test_no_session_is_given_of_a_log_that_strangers_may_share(kind, provider, served):
    _, url = served(provider, story())
    cuts = []
    agent = kind(provider, url, on_cut=cuts.append)
    if kind is OpenAIAgents:
        await agent.runner.run(agent.agent, "Why?", run_config=agent.config)
    elif kind is PydanticAI:
        await agent.agent.run("Why?")
    else:
        await agent.say_unnamed("Why?")

    with pytest.raises(CtxsnipError, match="Name each conversation"):
        agent.session(cuts[0].conversation)
