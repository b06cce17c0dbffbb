import base64

from tests.adapters.agents import PICTURE, PydanticAI
from tests.fakes import call, cuts_in, last_result, results_in, think
from tests.harness.story import ANSWER, check_story, story


async def test_structured_results_retries_and_system_prompts_keep_their_place(served):
    from pydantic_ai import ModelRetry

    def look(port: int) -> dict:
        """Look at a port."""
        if port == 1:
            raise ModelRetry("Try another port.")
        return {"port": port, "open": [True]}

    def snip(request):
        return [think(), call("snip", from_=request.tags[1], to=request.tags[2], force=True)]

    script = [[think(), call("look", port=port)] for port in ("many", 1, 2)]
    fake, url = served("anthropic", [*script, snip, [think(), ANSWER]])
    agent = PydanticAI("anthropic", url, tools=())
    agent.agent.tool_plain(retries=3)(look)
    agent.agent.system_prompt(lambda: "STANDING ORDERS")

    assert await agent.say("Why?") == ANSWER

    assert not fake.rejections
    assert "Try another port." in fake.turns[3].text
    assert '→ error "Try another port."' in fake.last.text
    assert next(iter(results_in(fake.last).values())).startswith('{"port":2,"open":[true]}\n')
    assert "STANDING ORDERS" in str(fake.last.body["system"])
    assert cuts_in(fake.turns) == [4]


async def test_pictures_go_out_unchanged_and_can_be_recalled(served):
    from pydantic_ai import BinaryContent

    picture = BinaryContent(base64.b64decode(PICTURE), media_type="image/png")

    def photo() -> list:
        """Take a picture."""
        return ["A PHOTO", picture]

    def snip(request):
        ids.append(request.tags[-1])
        return call("snip", message_ids=ids, force=True)

    ids = []
    fake, url = served("anthropic", [call("photo"), snip, lambda _: call("recall", id=ids[0]), ANSWER])

    await PydanticAI("anthropic", url, tools=[photo]).say(["Compare it with this.", picture])

    assert [request.raw.count(PICTURE.encode()) for request in fake.turns] == [1, 2, 1, 2]
    assert "A PHOTO" in last_result(fake.last)


async def test_a_token_count_gets_the_view_and_is_no_turn(served):
    from pydantic_ai import UsageLimits

    fake, url = served("anthropic", story())
    limits = UsageLimits(input_tokens_limit=10**6, count_tokens_before_request=True)

    await PydanticAI("anthropic", url).agent.run("Why?", usage_limits=limits)

    check_story(fake)
    assert "count_tokens" in fake.requests[-2].path
    assert "NOISE-one" not in fake.requests[-2].text


async def test_structured_output_still_ends_a_run(served):
    fake, url = served("responses", [*story()[:-1], call("final_result", response=[5432])])

    result = await PydanticAI("responses", url).agent.run("Which port?", output_type=list[int])

    assert result.output == [5432]
    check_story(fake)


async def test_with_manual_thinking_a_snip_of_the_turns_first_round_takes_only_its_result(served):
    fake, url = served("anthropic", [*story()[:5], [think(), ANSWER], [think(), "You are welcome."]])
    agent = PydanticAI("anthropic", url, model={"model": "claude-haiku-4-5", "thinking": "low"})

    await agent.say("Why?")
    await agent.say("Thanks.")

    assert fake.last.body["thinking"]["type"] == "enabled"
    assert not fake.rejections
    assert "NOISE" not in fake.turns[-2].text and "NOISE" not in fake.last.text
    assert fake.turns[-2].messages[1]["content"][0]["type"] == "thinking"
