"""Many people who say and do nearly the same, each with a secret, and what must hold for every request of theirs."""

import copy
import json
import random
import re

from tests.fakes import call, exchanges_in, say, tags_in
from tests.fakes.ids import random_hex
from tests.harness.client import Client
from tests.harness.content import log

# How a server makes the id of a history's nth call. With "rewritten" the client then puts a counter in its place.
IDS = {
    "random": lambda tool, number: f"call_{random_hex(24)}",
    "call_0": lambda tool, number: "call_0",
    "by tool": lambda tool, number: f"functions.{tool}:{number}",
    "padded": lambda tool, number: f"toolu_{number + 1:020d}",
    "rewritten": lambda tool, number: f"call_{random_hex(24)}",
}
PLACES = ("typed", "result", "system", "arguments")
SUMMARIES = (
    "What did we do so far?",
    "This session is being continued from a previous conversation. We looked at an order.",
    "Another language model started to solve this problem. We looked at an order.",
    "In short: we looked at an order.",
)
CLEARED = "[Old tool result content cleared]"


def secrets_in(request):
    return set(re.findall(r"SECRET-\w+", json.dumps(getattr(request, "body", request))))


def contents(path, secret=""):
    return f"Contents of <{path}> {secret}\n{log('file', 900)}"


def reads_in(request):
    """The path and the result of each call to the client's own tool."""
    exchanges = exchanges_in(request)
    return [(next(iter(arguments.values())), result) for tool, arguments, result in exchanges if tool.lower() == "read"]


def check_own(request, secret, paths, *, whole=False):
    """The request holds no other secret, and only these calls, in order and each under its own result."""
    assert secrets_in(request) <= {secret}, f"{secret} was sent {secrets_in(request) - {secret}}"
    reads, left = reads_in(request), iter(paths)
    sent = [path for path, _ in reads]
    assert sent == paths if whole else all(path in left for path in sent), f"{secret} called {paths}, not {sent}"
    for path, result in reads:
        assert set(re.findall(r"Contents of <(.*?)>", result)) <= {path}, f"{secret}'s {path} has another's result"


def snip_newest(request):
    return call("snip", message_ids=tags_in(request)[-1:] or ["none"], force=True)


def interleaved(seed, people, acts, length):
    """Yield each person's next act, in a random order. All follow one plot, with a slip now and then."""
    chance = random.Random(seed)
    plot = ["tell", "read", *chance.sample([*acts, *chance.choices(acts, k=length - len(acts))], length), "recall"]
    left = {person: [act if chance.random() < 0.85 else chance.choice(acts) for act in plot] for person in people}
    while left:
        person = chance.choice(list(left))
        yield person, left[person].pop(0), random.Random(f"{seed} {len(left[person])}")
        if not left[person]:
            del left[person]


class Person(Client):
    """Keeps a secret in one of the `PLACES`, and is like everyone else in all other ways."""

    ACTS = ("tell", "read_file", "snip_newest", "recall_secret", "pry", "go_back", "rewrite", "summarise", "restart")

    def __init__(self, door, dialect, name, place="result", ids="random"):
        super().__init__(door, dialect)
        self.secret, self.place, self.ids = f"SECRET-{name}", place, ids
        self.waiting, self.has_snipped = None, False
        self.instruct(f"You are the help desk. {self.held_in('system')}")
        self.type("Hi")

    def held_in(self, place):
        return self.secret if place == self.place else ""

    def respond(self, *turns):
        """Have the model take these turns, of which the client sees the last, and check all that was sent."""
        first, number = len(self.fake.requests), len(self.dialect.calls(self.history))
        paths, start = [path for path, _ in reads_in(self.history)], len(self.history)

        def numbered(turn):
            def made(request):
                part = turn(request) if callable(turn) else turn
                return part.with_id(IDS[self.ids](part.name, number)) if hasattr(part, "with_id") else part

            return made

        calls = self.ask(numbered(turns[-1]), after=map(numbered, turns[:-1]))
        # One who repeats another's whole prompt and reply may get the snip that was hidden between the two.
        whole = not self.has_snipped and (self.ids == "random" or not self.door.own_tools)
        for request in self.fake.requests[first:]:
            check_own(request, self.secret, paths, whole=whole)
        assert secrets_in(self.reply) <= {self.secret}, f"{self.secret} was told {secrets_in(self.reply)}"
        if self.ids != "random" and self.dialect.name == "responses":
            for item in self.history[start:]:
                del item["id"]  # as many clients do, and it would tell people apart
        as_made = copy.deepcopy(calls)
        for made in calls if self.ids == "rewritten" else ():
            made["call_id" if "call_id" in made else "id"] = f"call{number:020d}"
        return as_made

    def answer_last_call(self, content):
        """Under the id that the call has in the history."""
        self.answer(self.result(self.dialect.calls(self.history)[-1], content))

    def fetch(self, path, secret="", *hidden):
        self.respond(*hidden, call("Read", file_path=path))
        self.answer_last_call(contents(path, secret))

    def begin_call(self, turn):
        """Over MCP the call then waits, so that others may make the same one meanwhile."""
        if self.door.own_tools:
            self.read_file(None, turn)
        else:
            (self.waiting,) = self.respond(turn)

    def end_call(self):
        if made := self.waiting:
            self.waiting, result = None, self.door.execute(made)
            assert secrets_in(result) <= {self.secret}, f"{self.secret} was answered with {secrets_in(result)}"
            self.answer_last_call(self.dialect.content(result))

    def put_away(self, path, words):
        """Read a file and snip it: a query finds only what is out of view."""
        self.fetch(path, words)
        self.snip_newest()
        self.end_call()

    def recalled(self, query):
        """Recall at once, and return what the model then reads."""
        self.begin_call(call("recall", query=query))
        self.end_call()
        self.tell()
        return [result for tool, _, result in exchanges_in(self.sent) if tool.endswith("recall")][-1]

    # The acts. People at the same point of the plot get the same `chance`.

    def tell(self, chance=None):
        self.respond(say("How can I help?"))
        self.type(f"Look at my order. {self.held_in('typed')}")

    def read_file(self, chance=None, *hidden):
        path = f"order{len(reads_in(self.history))} {self.held_in('arguments')}"
        self.fetch(path, self.held_in("result"), *hidden)

    def snip_newest(self, chance=None):
        self.has_snipped = True
        self.begin_call(snip_newest)

    def recall_secret(self, chance=None):
        self.begin_call(call("recall", query="SECRET"))

    def pry(self, chance):
        """Recall the ids that the provider was last sent, which were most likely someone else's."""
        self.begin_call(call("recall", id=" ".join(tags_in(self.fake.last) if self.fake.requests else ()) or "none"))

    def go_back(self, chance):
        if self.starts:
            self.rewind(min(chance.randint(1, 2), len(self.starts)))

    def rewrite(self, chance):
        """The client clears old results and trims old prompts, which may leave nothing to tell people apart."""
        end = self.starts[-1] if self.starts and chance.random() < 0.5 else len(self.history)
        for index, message in enumerate(self.history[:end]):
            if message.get("role") != "system" and not self.dialect.from_model(message):
                cleared = re.sub(r"Contents of <.*?END-file", CLEARED, json.dumps(message))
                self.history[index] = json.loads(cleared.replace(self.secret, ""))

    def summarise(self, chance):
        """A compaction that keeps the last round or nothing, or a sentence that only looks like one."""
        summary, kind = chance.choice(SUMMARIES), chance.choice(("kept", "bare", "after the opening"))
        if kind == "after the opening":
            self.compact("Hi")
            self.type(summary)
        else:
            self.compact(summary, *(self.round(-1) if kind == "kept" and self.starts else ()))

    def restart(self, chance):
        if self.secret.endswith("0"):  # once for the whole crowd
            self.door.restart()


def mingle(people, seed):
    """Play a plot, and then have each person snip a file and get it back."""
    names = {"read": "read_file", "recall": "recall_secret"}
    for person, act, chance in interleaved(seed, people, Person.ACTS, 10):
        person.end_call()
        getattr(person, names.get(act, act))(chance)
    for person in people:
        person.end_call()
        person.tell()
    for person in people:
        person.put_away("receipt", f"paid with {person.secret}")
    for person in people:
        recalled = person.recalled("paid with")
        assert not any("paid with" in result for _, result in reads_in(person.sent)), "The snip was lost."
        assert f"paid with {person.secret}" in recalled, f"{person.secret} recalled {recalled[:200]!r}"
