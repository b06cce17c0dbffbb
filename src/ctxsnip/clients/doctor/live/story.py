"""The made-up conversation: a stock list that stays, two logs that go, and a fact that only one of them holds."""

import random
import secrets

from ctxsnip.core.codec import Json, dumps
from ctxsnip.core.facts import Call, Part
from ctxsnip.dialects.base import Dialect

SYSTEM = "You help to run a small warehouse. Answer in one short sentence. Use a tool only where you need it."
READ: Json = {
    "name": "read",
    "description": "Read a file.",
    "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}
GONE = "That file has since been deleted."
# A little arithmetic, so that a model that may think does.
SUM = "What do bins 103, 117 and 131 weigh together, and is that a prime number? Work it out with care."
NUDGED = "We are done with both logs. Which item is in bin 105?"
QUESTION = "What was the seal number of the crate from Tromso, in the deliveries log?"
AGAIN = "Reply with the word ok."
_THINGS = ("bolts", "nuts", "pins", "clips", "hooks", "rings", "caps", "rods")
_PORTS = ("Leeds", "Ghent", "Porto", "Turin", "Lille", "Basel")
# The list must be longer than the least that any provider caches, which is 4,096 tokens.
_BINS, _CRATES = 440, 50
# Enough later rounds that the logs count as old, and that only a breakpoint of ours can reach the cache before them.
_DOORS = 11


class Story:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._chance = dialect, random.Random(1)
        # New each time: no earlier run has left it in the cache, and no model can guess it.
        self._edition, self.fact = secrets.token_hex(4), str(secrets.randbelow(900_000) + 100_000)
        # A real reply, whose manner the made-up ones follow.
        self.manner: Json = {}
        draw, pick = self._chance.randrange, self._chance.choice
        rows = (
            f"{100 + at}: {draw(10, 99)} {pick(_THINGS)}, {draw(10, 99)} kg, {draw(1, 9)}-{draw(1, 9)}"
            for at in range(_BINS)
        )
        self.opening = "\n".join([f"Stock list {self._edition} (bin: contents, weight, shelf):", *rows, AGAIN])
        deliveries, returns = self._log(), self._log()
        deliveries.insert(_CRATES // 2, f"crate from Tromso, seal {self.fact}, dock 4")
        self._files = {"deliveries.txt": "\n".join(deliveries), "returns.txt": "\n".join(returns)}
        self._files |= {f"door{number}.txt": "locked" for number in range(1, _DOORS + 1)}

    def _log(self) -> list[str]:
        draw, pick = self._chance.randrange, self._chance.choice
        return [f"crate from {pick(_PORTS)}, seal {draw(10_000, 99_999)}, dock {draw(1, 9)}" for _ in range(_CRATES)]

    def typed(self, text: str) -> Json:
        return self._dialect.note(text)

    def said(self, text: str) -> Json:
        return self._dialect.reply(text, self.manner)

    def work(self) -> list[Json]:
        """Return a finished turn. Servers that want each call signed ask that only of the turn under way."""
        messages = [self.typed("Read the two logs, and check each door.")]
        for path, text in self._files.items():
            # Nine letters and digits suit every server.
            call = Call(secrets.token_hex(5)[:9], READ["name"])
            messages += [self._calling(call, {"path": path}), *self._dialect.results([(call, [Part("text", text)])])]
        return [*messages, self.said("Both logs are in order, and every door is locked.")]

    def _calling(self, call: Call, arguments: Json) -> Json:
        if self._dialect.name == "anthropic":
            block = {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
            return {"role": "assistant", "content": [block]}
        function = {"name": call.name, "arguments": dumps(arguments).decode()}
        if self._dialect.name == "responses":
            return {"type": "function_call", "call_id": call.id, **function}
        return self.said("") | {
            "content": None,
            "tool_calls": [{"id": call.id, "type": "function", "function": function}],
        }
