"""What Bedrock and Vertex AI charge, and which of their models have the one-hour cache."""

import pytest

from ctxsnip.core.options import Options
from ctxsnip.prices import look_up
from tests.harness import ANTHROPIC, PAUSE, dialects, lifetimes_in, noise


@pytest.mark.parametrize(
    ("name", "price", "has_hour"),
    [
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", 3, True),
        ("us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3, True),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/eu.anthropic.claude-sonnet-4-6[1m]", 3.3, True),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", 3, False),
        ("claude-sonnet-4-5@20250929", 3, True),
        ("claude-sonnet-4-5@20250929@us-east5", 3.3, True),
        ("claude-sonnet-4-6@eu", 3.3, True),
        ("claude-sonnet-4@20250514@us-east5", 3, True),
        ("claude-3-7-sonnet@20250219", 3, False),
    ],
)
def test_prices_and_lifetimes_are_as_each_cloud_documents(name, price, has_hour):
    model = look_up(name, "anthropic", Options())

    assert (model.known, model.input, model.has_hour) == (True, price, has_hour)


@dialects(ANTHROPIC)
@pytest.mark.parametrize(
    ("model", "lifetime"),
    [("us.anthropic.claude-sonnet-4-6", "1h"), ("us.anthropic.claude-sonnet-4-20250514-v1:0", "5m")],
)
def test_the_one_hour_cache_is_asked_for_only_where_there_is_one(agent, model, lifetime):
    agent.head["model"] = model
    for _ in range(30):
        agent.work(2, output=noise)
        agent.prompt(after=PAUSE)
    agent.ask()

    assert set(lifetimes_in(agent.sent.body)) == {lifetime}
