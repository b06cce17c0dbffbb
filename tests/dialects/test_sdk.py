"""An agent loop on the official SDK, which hands its own objects to the session."""

import openai

from ctxsnip import Session
from tests.fakes import Chat, Responses, call, extends, serve, think
from tests.harness import noise, user

SCRIPT = [
    [think(), call("read", path="a")],
    [think(), call("read", path="b")],
    lambda sent: [think(), call("snip", message_ids=[sent.tag_of("BEGIN-a")], force=True)],
    [think(), call("read", path="c")],
]


def check(fake):
    assert not fake.rejections
    assert ["BEGIN-a" in request.text for request in fake.requests] == [False, True, True, False, False]
    assert extends(fake.requests[4], fake.requests[3])


def test_a_responses_loop_snips():
    fake, session, items = Responses(SCRIPT), Session(store=":memory:", dialect="responses"), [user("Go.")]
    with serve(fake) as server, openai.OpenAI(base_url=server.url + "/v1", api_key="dummy") as client:
        for name in "ab-c-":
            response = session.send(client.responses.create, model="gpt-5.5", input=items)
            items += response.output
            for item in response.output:
                if item.type == "function_call":
                    theirs = {"type": "function_call_output", "call_id": item.call_id, "output": noise(name)}
                    items.append(session.execute(item) if session.handles(item.name) else theirs)
    check(fake)


def test_a_chat_loop_snips():
    fake, session, messages = Chat(SCRIPT, deepseek=True), Session(store=":memory:", dialect="chat"), [user("Go.")]
    with serve(fake) as server, openai.OpenAI(base_url=server.url + "/v1", api_key="dummy") as client:
        for name in "ab-c-":
            message = session.send(client.chat.completions.create, model="m", messages=messages).choices[0].message
            messages.append(message)
            for made in message.tool_calls or ():
                theirs = {"role": "tool", "tool_call_id": made.id, "content": noise(name)}
                messages.append(session.execute(made) if session.handles(made.function.name) else theirs)
    check(fake)
