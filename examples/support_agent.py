"""A support agent that works through a long queue, and refunds no order twice. Needs ANTHROPIC_API_KEY.

python support_agent.py SHOP.json

The file has a `policy`, a list of `tickets`, and `orders` by their ids. Nothing here guards against a second refund,
so that it shows what the model remembers. A real shop should guard too.
"""

import json
import re
import sys
from pathlib import Path

from anthropic import Anthropic

from ctxsnip.adapters.anthropic import Ctxsnip

shop = json.loads(Path(sys.argv[1]).read_text())
tickets, refunds = iter(shop["tickets"]), []


def get_policy() -> str:
    """Read the rules for refunds."""
    return shop["policy"]


def next_ticket() -> str:
    """Take the next ticket off the queue."""
    return next(tickets, "The queue is empty.")


def get_order(order: str) -> str:
    """Look an order up."""
    return shop["orders"].get(order, "There is no such order.")


def issue_refund(order: str) -> str:
    """Pay an order back in full."""
    refunds.append(order)
    return f"Refund {len(refunds)} is on its way."


def declared(function):
    names = [name for name in function.__annotations__ if name != "return"]
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    return {"name": function.__name__, "description": function.__doc__, "input_schema": schema}


snip = Ctxsnip(
    budget=20_000,
    tool_kinds={"get_policy": "keep", "get_*": "read", "next_ticket": "read", "issue_*": "write"},
    redact=lambda text: re.sub(r"[\w.+-]+@[\w.-]+\w", "[email]", text),
)
client = Anthropic(middleware=[snip], default_headers={"x-ctxsnip-conversation": "morning-shift"})
functions = {each.__name__: each for each in (get_policy, next_ticket, get_order, issue_refund)}
settings = {"model": "claude-opus-5-6", "max_tokens": 4000, "cache_control": {"type": "ephemeral"}}
history = [{"role": "user", "content": "Work through the tickets, by the policy. Never refund an order twice."}]

while True:
    reply = client.messages.create(**settings, tools=[*map(declared, functions.values())], messages=history)
    history.append({"role": "assistant", "content": reply.content})
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": functions[call.name](**call.input)}
        for call in reply.content
        if call.type == "tool_use"
    ]
    if not results:
        break
    history.append({"role": "user", "content": results})

print(f"{len(refunds)} refunds, {len(snip.session('morning-shift').boundaries())} cuts")
