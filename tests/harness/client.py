"""A client that keeps its whole history and knows nothing of cuts."""

import contextlib

from tests.fakes import call, say, text_of, think
from tests.harness.content import noise, tag, user
from tests.harness.dialect import ANTHROPIC, dialect_of


class Client:
    """Plays both the agent and, through the fake's script, the model."""

    def __init__(self, door, dialect=None):
        self.door, self.fake, self.dialect = door, door.fake, dialect or dialect_of(door.fake)
        self.head, self.history = self.dialect.head(), []
        # "5m" or "1h" moves a breakpoint along with the last message, as Claude Code does.
        self.lifetime = None
        self.instruct("You are an agent.")

    # Looking

    @property
    def session(self):
        return self.door.session

    @property
    def sent(self):
        """The latest request, as the provider got it."""
        return self.fake.last

    @property
    def visible(self):
        """Which of the files "a" to "f" the latest request shows."""
        shown = self.sent.text
        return "".join(name for name in "abcdef" if f"BEGIN-{name}" in shown)

    @property
    def starts(self):
        """Where each round begins in the history."""
        said = [False, *map(self.dialect.from_model, self.history)]
        return [index for index in range(len(self.history)) if said[index + 1] and not said[index]]

    def round(self, number):
        """The messages from one response up to the next."""
        starts = self.starts
        return self.history[starts[number] : [*starts[1:], None][number]]

    def at(self, needle):
        """Where the first message with this text stands in the history."""
        return next(index for index, message in enumerate(self.history) if needle in text_of([message]))

    def body(self, *more):
        messages = [*self.history, *more]
        if self.lifetime:
            messages[-1] = self.dialect.with_breakpoint(messages[-1], self.lifetime)
        return self.head | {self.dialect.key: messages}

    # Changing the history

    def instruct(self, words, lifetime=None):
        """Set the system prompt. In OpenAI's formats it is the first message of the history."""
        self.dialect.instruct(self.head, self.history, words, lifetime)

    def type(self, content):
        self.history.append(user(content))

    def result(self, made, content, failed=False):
        return self.dialect.result(made, content, failed)

    def answer(self, *blocks):
        """Add results, and any `text` beside them."""
        self.history += self.dialect.answers(blocks)

    def rewind(self, rounds=1):
        """Drop the newest rounds, and all that came after them."""
        del self.history[self.starts[-rounds] :]

    def compact(self, summary, *kept):
        """Replace all but the system prompt with a summary and these messages."""
        opening = [message for message in self.history[:1] if message.get("role") == "system"]
        self.history[:] = [*opening, user(summary), *kept]

    # One request each

    def ask(self, *parts, after=()):
        """Send the history, have the model answer with these parts, and return its calls.

        The turns in `after` come first, unseen by the client: hidden rounds, or failures that ctxsnip retries.
        """
        self.fake.script[:] = [*after, list(parts) or "Done."]
        self.reply = self.door.send(self.body())
        said = self.dialect.said(self.reply)
        self.history += said
        return self.dialect.calls(said)

    def play(self, *parts, results=()):
        """Play a whole round. Our tools are run, and any other call gets the next of `results`."""
        results = iter(results)
        blocks = [
            self.door.execute(made)
            if self.dialect.tool(made).endswith(("snip", "recall"))
            else self.result(made, next(results))
            for made in self.ask(*parts)
        ]
        self.answer(*blocks)
        return blocks

    def run(self, tool, output, *said, failed=False, **arguments):
        (made,) = self.ask(think(), *said, call(tool, arguments))
        self.answer(self.result(made, output, failed))

    def read(self, name, content=None, *beside, size=3000):
        (made,) = self.ask(think(f"On to {name}."), call("Read", file_path=name))
        self.answer(self.result(made, noise(name, size) if content is None else content), *beside)

    def use(self, tool, *said, **arguments):
        """Have the model call one of our tools, and return the answer. An argument may be a function of the request."""

        def made(request):
            return call(tool, **{key: value(request) if callable(value) else value for key, value in arguments.items()})

        (result,) = self.play(think(), *said, made)
        return self.dialect.content(result)

    def snip(self, *needles, **arguments):
        return self.use("snip", message_ids=lambda request: [request.tag_of(each) for each in needles], **arguments)

    def snip_range(self, first, last, **arguments):
        return self.use("snip", from_=tag(first), to=tag(last), **arguments)

    def recall(self, **arguments):
        return self.use("recall", **arguments)

    def finish(self, words="Done.", then="Go on."):
        """End the turn, and type the next prompt. Return the request that the model answered."""
        self.ask(think(), say(words))
        self.type(then)
        return self.sent

    # Several requests

    def read_each(self, *names, size=3000):
        for name in names:
            self.read(name, size=size)

    def explore(self, *names):
        self.type("Find the bug.")
        self.read_each(*names)


@contextlib.contextmanager
def client_through(door, store, fake=None, *, dialect=None, **options):
    """Open a door, with automatic cuts off unless asked for. The dialect is the fake's, or else Anthropic's."""
    fake = fake or (dialect or ANTHROPIC).fake()
    with contextlib.closing(door(fake, str(store), **{"auto": False, **options})) as opened:
        yield Client(opened, dialect)
