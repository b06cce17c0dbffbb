"""A coding agent with a clock and a bill, for tests of the policy."""

from ctxsnip.core.cost import Tally
from tests.fakes import cuts_in
from tests.harness.client import Client
from tests.harness.content import log

# Longer than any of the fakes' caches lasts, and longer than the five-minute one only.
HOUR = 3700
PAUSE = 400


class Agent(Client):
    """Where the provider needs breakpoints, it sets them as Claude Code does."""

    def __init__(self, door, dialect, clock, lifetime="5m"):
        super().__init__(door, dialect)
        self.clock, self.lifetime = clock, lifetime if dialect.needs_breakpoints else None
        self.instruct("You are an agent. " * 2000, self.lifetime)
        self.type("Find the bug.")

    def body(self, *more):
        self.clock.advance(5)
        return super().body(*more)

    def work(self, rounds, output=log, size=6000):
        for _ in range(rounds):
            name = f"job{len(self.fake.requests)}"
            self.run("Bash", output(name, size), command=f"make {name}")

    def prompt(self, words="Go on.", after=0):
        """End the turn, wait, and type."""
        self.ask()
        self.clock.advance(after)
        self.type(words)

    def come_back(self, words="Go on."):
        """Do a little more, stay away until the cache has lapsed, and return the first request after that."""
        self.work(12)
        self.prompt(words, after=HOUR)
        self.work(1)
        return self.sent

    @property
    def cuts(self):
        return cuts_in(self.fake.requests)

    @property
    def bill(self):
        """In dollars, by the fake's own account of its cache and the list prices of the model."""
        fresh, read, output = self.dialect.prices
        used = (each.usage for each in self.fake.requests if each.usage)
        return sum(usage.cost(read / fresh, output / fresh) for usage in used) * fresh / 1e6

    @property
    def tally(self):
        return Tally.of([line for line in self.session.log() if "tally" in line][-1]["tally"])


def lifetimes_in(value):
    """The lifetimes of a request's breakpoints."""
    if isinstance(value, list):
        return [found for each in value for found in lifetimes_in(each)]
    if not isinstance(value, dict):
        return []
    own = [value["cache_control"].get("ttl", "5m")] if "cache_control" in value else []
    return own + lifetimes_in(list(value.values()))
