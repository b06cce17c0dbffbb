"""The anthropic SDK. Needs ANTHROPIC_API_KEY."""

from pathlib import Path

from anthropic import Anthropic

from ctxsnip.adapters.anthropic import Ctxsnip

client = Anthropic(middleware=[Ctxsnip()])

schema = {"type": "object", "properties": {"name": {"type": "string"}}}
tools = [{"name": "read", "description": "Read a file in this folder.", "input_schema": schema}]
history = [{"role": "user", "content": "Why does the service fail?"}]  # stays whole, whatever is cut

while True:
    reply = client.messages.create(model="claude-opus-5-6", max_tokens=4000, tools=tools, messages=history)
    history.append({"role": "assistant", "content": reply.content})
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": Path(Path(call.input["name"]).name).read_text()}
        for call in reply.content
        if call.type == "tool_use"
    ]
    if not results:
        break
    history.append({"role": "user", "content": results})

print(reply.content[-1].text)
