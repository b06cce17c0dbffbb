"""`Session`'s hooks and calls, on a small and a large history: python -m benchmarks.library_calls

Figures are processor time, so that they include the work that `asend` does in threads.
"""

import asyncio
import json
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

from benchmarks.harness import table
from benchmarks.workload import BYTES_A_TOKEN, Conversation, reply_items
from ctxsnip import Prompt, Round, Session

SIZES, STEPS = (20_000, 600_000), 30
_CARD = re.compile(r"\d{4}( \d{4}){3}")
HOOKS = {
    "no hook": {},
    "`on_cut`": {"on_cut": lambda cut: None},
    "`policy` that looks at each round's tools": {"policy": lambda prompt: [r for r in prompt.rounds if not r.tools]},
    "`redact` with one pattern": {"redact": lambda text: _CARD.sub("[card]", text)},
    "`redact` that changes every result": {"redact": lambda text: text.replace("value", "[x]")},
}


def older_half(prompt: Prompt) -> list[Round]:
    return prompt.rounds[: len(prompt.rounds) // 2]


def timed(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return 1000 * (time.process_time() - began)


class Agent:
    def __init__(self, tokens: int, logs: str, **settings: object) -> None:
        self.open = partial(Session, f"c{id(self)}", store=logs, window=1_000_000, **settings)
        self.talk, self.session, self.history = Conversation("anthropic", "c", tokens, []), self.open(), []

    def step(self, loop: asyncio.Runner | None = None) -> float:
        """Time one request and its response. The provider costs nothing."""
        request = json.loads(self.talk.body()) | {"stream": False}
        # A caller keeps its old messages, but for the one whose breakpoint has moved on.
        self.history[-1:] = request["messages"][max(0, len(self.history) - 1) :]
        request["messages"], reply = self.history, reply_items("anthropic", self.talk.key)[0]
        if not self.session.boundaries():
            reply |= {"usage": {"cache_read_input_tokens": len(self.talk.body()) // BYTES_A_TOKEN}}
        self.talk.grow()

        async def create(**_: object) -> dict:
            return reply

        if loop:
            return timed(lambda: loop.run(self.session.asend(create, request)))
        return timed(lambda: self.session.send(lambda **_: reply, request))

    def steps(self, loop: asyncio.Runner | None = None) -> float:
        return statistics.median(self.step(loop) for _ in range(STEPS))


def measure(tokens: int, logs: str) -> dict[str, float]:
    figures = {}
    for name, hooks in HOOKS.items():
        agent = Agent(tokens, logs, **hooks)
        figures[f"First `send`, {name}"] = agent.step()
        figures[f"Further `send`, {name}"] = agent.steps()
        session = agent.session
        if not hooks:
            with asyncio.Runner() as loop:
                figures["Further `asend`"] = agent.steps(loop)
            figures["`totals`"], figures["`outlook`"] = timed(session.totals), timed(session.outlook)
        if "policy" not in hooks:
            agent.session = agent.open(policy=older_half)
            figures[f"`send` after a restart that cuts half, {name}"] = agent.step()
            agent.session = agent.open()
            figures[f"`send` after that and another restart, {name}"] = agent.step()
        figures["`forget`"] = timed(agent.session.forget)
    return figures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Agent(SIZES[0], folder).step()  # loads the price list
        small, large = (measure(tokens, folder) for tokens in SIZES)
    heading = ["", *(f"{tokens:,} tokens" for tokens in SIZES)]
    table("Milliseconds of processor time", heading, [[name, small[name], large[name]] for name in sorted(small)])
