"""Pydantic AI. Needs the anthropic package and ANTHROPIC_API_KEY."""

from pathlib import Path

from pydantic_ai import Agent

from ctxsnip.adapters.pydantic_ai import Ctxsnip


def read(name: str) -> str:
    """Read a file in this folder."""
    return Path(Path(name).name).read_text()


agent = Agent("anthropic:claude-opus-5-6", tools=[read], capabilities=[Ctxsnip()])

result = agent.run_sync("Why does the service fail?")
history = result.all_messages()  # whole, whatever was cut
print(result.output)
