"""The Claude Agent SDK. Needs ANTHROPIC_API_KEY."""

import asyncio

from claude_agent_sdk import ClaudeAgentOptions, query

from ctxsnip.adapters.claude_agent_sdk import wrap

options = wrap(ClaudeAgentOptions(tools=["Read"]))


async def main() -> list:
    return [message async for message in query(prompt="Why does the service fail?", options=options)]


history = asyncio.run(main())  # whole, whatever was cut
print(history[-1].result)
