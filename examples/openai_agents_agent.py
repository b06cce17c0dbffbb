"""The OpenAI Agents SDK. Needs OPENAI_API_KEY."""

from pathlib import Path

from agents import Agent, SQLiteSession, function_tool

from ctxsnip.adapters.openai_agents import Ctxsnip


@function_tool
def read(name: str) -> str:
    """Read a file in this folder."""
    return Path(Path(name).name).read_text()


Runner = Ctxsnip()  # in place of `from agents import Runner`

agent = Agent("Fault finder", model="gpt-5.6", tools=[read])
result = Runner.run_sync(agent, "Why does the service fail?", session=SQLiteSession("outage"))
history = result.to_input_list()  # whole, whatever was cut
print(result.final_output)
