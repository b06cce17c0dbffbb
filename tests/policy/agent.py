"""A coding agent with a clock, that marks the cache as Claude Code does."""

import copy

from ctxsnip.core.cost import Tally
from tests.fakes import Anthropic, Clock, call, cuts_in, think
from tests.harness import Client, Library, noise

HOUR = 3700
PAUSE = 400


def log(name, size=6000):
    """Output with next to nothing in it that could not be guessed."""
    return f"BEGIN-{name}\n" + "all good\n" * (size // 9) + f"END-{name}"


def source(name, size=6000):
    """Output that is full of names found nowhere else."""
    return noise(name, size)


class Agent(Client):
    def __init__(self, store, *, lifetime="5m", **options):
        self.clock = Clock()
        super().__init__(Library(Anthropic(clock=self.clock), str(store), clock=self.clock, **options))
        self.mark = {"type": "ephemeral"} | ({"ttl": "1h"} if lifetime == "1h" else {}) if lifetime else None
        system = {"type": "text", "text": "You are an agent. " * 2000}
        self.head["system"] = [system | ({"cache_control": self.mark} if self.mark else {})]
        self.type("Find the bug.")

    def body(self, *more):
        self.clock.advance(5)
        *earlier, last = *self.history, *more
        last = copy.deepcopy(last)
        if isinstance(last["content"], str):
            last["content"] = [{"type": "text", "text": last["content"]}]
        if self.mark:
            last["content"][-1]["cache_control"] = self.mark
        return self.head | {"messages": [*earlier, last]}

    def run(self, tool, output, *said, failed=False, **arguments):
        (block,) = self.ask(think(), *said, call(tool, arguments))
        result = {"type": "tool_result", "tool_use_id": block["id"], "content": output}
        self.answer(result | ({"is_error": True} if failed else {}))

    def work(self, rounds, output=log, size=6000):
        for _ in range(rounds):
            name = f"step{len(self.history)}"
            self.run("Bash", output(name, size), command=f"make {name}")

    def prompt(self, text="Go on.", after=0):
        """End the turn, wait, and type."""
        self.ask()
        self.clock.advance(after)
        self.type(text)

    def come_back(self):
        """Do a little more, stay away until the cache has lapsed, and return the first request after that."""
        self.work(12)
        self.prompt(after=HOUR)
        self.work(1)
        return self.sent

    @property
    def cuts(self):
        return cuts_in(self.fake.requests)

    @property
    def bill(self):
        """In dollars, by the fake's own account of its cache and the list prices of the model."""
        return sum(each.usage.cost(read_price=0.05) for each in self.fake.requests if each.usage) * 4 / 1e6

    @property
    def tally(self):
        return Tally.of(self.session.conversation.tree.responses[-1].tally)


def markers(value):
    """The lifetimes of a request's cache markers."""
    if isinstance(value, list):
        return [found for each in value for found in markers(each)]
    if not isinstance(value, dict):
        return []
    own = [value["cache_control"].get("ttl", "5m")] if "cache_control" in value else []
    return own + markers(list(value.values()))
