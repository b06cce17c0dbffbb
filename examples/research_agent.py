"""A research agent that reads a folder of pages, however many, inside a budget. Needs ANTHROPIC_API_KEY.

python research_agent.py FOLDER QUESTION
"""

import asyncio
import sys
from pathlib import Path

from anthropic import AsyncAnthropic

from ctxsnip import Session

folder, question = Path(sys.argv[1]), sys.argv[2]
pages = {page.name: page for page in sorted(folder.glob("*.txt"))}
notes: list[str] = []


def search_pages(text: str) -> str:
    """Name the pages that hold this text."""
    return "\n".join(name for name, page in pages.items() if text in page.read_text()) or "No page has that."


def fetch_page(text: str) -> str:
    """Read the page with this name."""
    return pages[text].read_text() if text in pages else "There is no such page."


def save_note(text: str) -> str:
    """Note a finding for the answer."""
    notes.append(text)
    return "Saved."


functions = {each.__name__: each for each in (search_pages, fetch_page, save_note)}
schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
tools = [{"name": name, "description": each.__doc__, "input_schema": schema} for name, each in functions.items()]
settings = {"model": "claude-opus-5-6", "max_tokens": 4000, "tools": tools, "cache_control": {"type": "ephemeral"}}

session = Session(
    budget=50_000,
    tool_kinds={"search_*": "read", "fetch_*": "read", "save_note": "keep"},
    on_cut=lambda cut: print(f"cut {cut.tokens_freed:,} tokens: {cut.reason}"),
)


async def run(call):
    if session.handles(call.name):
        return await session.aexecute(call)
    return {"type": "tool_result", "tool_use_id": call.id, "content": functions[call.name](**call.input)}


async def main() -> None:
    history = [{"role": "user", "content": question}]
    async with AsyncAnthropic() as client:
        while True:
            reply = await session.asend(client.messages.create, settings, messages=history)
            history.append({"role": "assistant", "content": reply.content})
            if not (calls := [block for block in reply.content if block.type == "tool_use"]):
                break
            history.append({"role": "user", "content": [await run(call) for call in calls]})
    print(reply.content[-1].text)
    print(f"{session.totals().tokens_saved:,} prompt tokens saved")


asyncio.run(main())
