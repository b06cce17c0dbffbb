"""LangChain. Needs langchain-anthropic and ANTHROPIC_API_KEY."""

from pathlib import Path

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from ctxsnip.adapters.langchain import Ctxsnip


def read(name: str) -> str:
    """Read a file in this folder."""
    return Path(Path(name).name).read_text()


agent = create_agent("anthropic:claude-opus-5-6", [read], middleware=[Ctxsnip()], checkpointer=InMemorySaver())

result = agent.invoke({"messages": "Why does the service fail?"}, {"configurable": {"thread_id": "outage"}})
history = result["messages"]  # whole, whatever was cut
print(history[-1].text)
