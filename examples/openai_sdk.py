"""The openai SDK, here with Responses. Chat Completions is wrapped by the same line. Needs OPENAI_API_KEY."""

import json
from pathlib import Path

from openai import OpenAI

from ctxsnip.adapters.openai import wrap

client = wrap(OpenAI())

schema = {"type": "object", "properties": {"name": {"type": "string"}}}
tools = [{"type": "function", "name": "read", "description": "Read a file in this folder.", "parameters": schema}]
history = [{"role": "user", "content": "Why does the service fail?"}]  # stays whole, whatever is cut

while True:
    reply = client.responses.create(model="gpt-5.6", tools=tools, input=history)
    history += reply.output
    calls = [item for item in reply.output if item.type == "function_call"]
    if not calls:
        break
    for call in calls:
        text = Path(Path(json.loads(call.arguments)["name"]).name).read_text()
        history.append({"type": "function_call_output", "call_id": call.call_id, "output": text})

print(reply.output_text)
