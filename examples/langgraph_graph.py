"""A LangGraph graph of your own. Needs langchain-anthropic and ANTHROPIC_API_KEY."""

from pathlib import Path

from langchain.chat_models import init_chat_model
from langchain.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from ctxsnip.adapters.langchain import Ctxsnip


@tool
def read(name: str) -> str:
    """Read a file in this folder."""
    return Path(Path(name).name).read_text()


snip = Ctxsnip()
model = snip.bind_tools(init_chat_model("anthropic:claude-opus-5-6"), [read])

graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([read, *snip.tools]))
graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")

history = graph.compile().invoke({"messages": "Why does the service fail?"})["messages"]  # whole, whatever was cut
print(history[-1].text)
