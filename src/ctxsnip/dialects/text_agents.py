"""Agents that act in words, and get a tool's output back as a user message: *plain output*.

A person can type anything that such a message says. So its words alone prove nothing, unless the user has declared
them: the messages around it must be that agent's too. A message that also holds a person's words counts as typed.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

from msgspec.structs import replace

from ctxsnip.core.codec import Json, Payload, as_value, dumps, strings
from ctxsnip.core.facts import OUTPUT, Facts, Part, PlainOutput, Result, estimate_tokens
from ctxsnip.core.options import Options
from ctxsnip.core.tools import own_tool
from ctxsnip.dialects import authors, printing
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.breakpoints import blocks

Described = Sequence[tuple[Payload, Facts]]

# smolagents writes the calls of a reply after its words, and joins all that follows into one user message.
_CALLING = "Calling tools:\n[{'id': "
_CALL_ID = re.compile(r"\{'id': '([^']*)', 'type': 'function'")
_CALLED = re.compile(r"'function': \{'name': '([^']+)'|(?:\\[nt]|\b)([A-Za-z_]\w*)\(")
_OBSERVATION = re.compile(r"Observation:\n|(?:Call id: .*\n)?Error:\n")
_RETRY = "If you have retried several times, try a completely different approach.\n"
_JOINED = ("\nNew task:\n", "\nBased on the above, please provide an answer", "\nNow write your updated facts below")

# mini-swe-agent. Its complaint of a reply with no command is output too. It may drop that reply.
_RETURNED = re.compile(r"(?:<exception>(?s:.*?)</exception>\n)?<returncode>-?\d+</returncode>\n")
_RETURNED_ENDS = ("</output>", "</output_tail>")
_COMPLAINTS = ("Format error:\n\n<error>\n", "Please always provide EXACTLY ONE action in triple backticks")

# aider has one of these in every request. It answers what it adds to the chat itself, in the model's place.
_FILES = (
    "I have *added these files to the chat* so you ",
    "I am not sharing any files that you can edit yet.",
    "I am not sharing the full contents of any files with you yet.",
    "Don't try and edit any existing code without asking me to add the files to the chat!",
    "I am working with you on code in a git repository.\nHere are summaries",
)
# These, with its files, move and change from one request to the next. Its examples end in the last.
_END_OF_EXAMPLES = "I switched to a new code base. Please don't consider the above files"
_CONTEXT = (
    *_FILES,
    "Here are summaries of some files present in my git repository.\nDo not propose changes",
    "Here are some READ ONLY files, provided for your reference.\nDo not edit these files!",
    _END_OF_EXAMPLES,
)
_MOST_EXAMPLES = 8
_ADDED = re.compile(
    r"I ran this command:\n\n(?s:.*?)\n\nAnd got this output:\n\n|Output from .*\n|Here is the content of \S+:\n\n"
)
_OK = ("Ok.", "Ok")
_ERRORS = re.compile(r"\n# Fix any errors below, if possible\.\n\n|# \d+ SEARCH/REPLACE blocks? failed to match!\n\n##")
# It ends each request with its rules, as a system message or inside the prompt, and takes them off again in the next.
_REMINDER = re.compile(
    r"\n\n(?:# \*SEARCH/REPLACE block\* Rules:|# File editing rules:|# V4A Diff Format Rules:"
    r"|To suggest changes to a file you MUST return|You are diligent and tireless!"
    r"|Pay careful attention to the scope of the user's request\.|Reply in [^\n]{1,40}\.\n\Z|\Z)"
)

# What the first request says, before there is any output to go by.
_PROMPTS = (
    "You are an expert assistant who can solve any task using code blobs",
    "mswea_bash_command",
    "Your response must contain exactly ONE bash code block",
    "Act as an expert software developer.\nAlways use best practices when coding.",
    "Act as an expert software developer.\nTake requests for changes to the supplied code.",
    "Act as an expert code analyst.\n",
    "Act as an expert architect engineer and provide direction to your editor engineer.",
    "Act as an expert software developer who edits source code.",
    "Act as an expert software developer and make changes to source code.",
)
# The same, and each agent's output, as they stand in a body's JSON.
_SIGNS = [dumps(text)[1:-1] for text in (*_PROMPTS, _CALLING, "</returncode>\n")]


def may_have_sent(body: bytes, options: Options) -> bool:
    """A quick look, for a caller that would otherwise pass over a request with no tools."""
    return bool(options.tool_output) or any(sign in body for sign in _SIGNS)


def is_announced(system: Sequence[Json | str]) -> bool:
    """Whether this system prompt is that of an agent which reads its commands out of the model's words."""
    return any(prompt in text for text in strings(list(system)) for prompt in _PROMPTS)


def as_output(facts: Facts, kind: PlainOutput, kept: str = "") -> Facts:
    output = Result(OUTPUT, facts.tokens, instruction_tokens=estimate_tokens(kept))
    return replace(facts, typed=False, output=output, plain_output=kind)


def as_fleeting(facts: Facts) -> Facts:
    return replace(facts, typed=False, fleeting=True)


def output_parts(parts: Sequence[Part]) -> list[Part]:
    """Return the parts of a message that is plain output, as those of any other output in a user message are."""
    return [replace(part, kind="result" if part.kind == "text" else part.kind, call_id=OUTPUT) for part in parts]


def lead_in(text: str) -> str:
    """Return the agent's words before the output. They stay: they say how it ended, or what a person had it run."""
    found = _OBSERVATION.match(text) or _RETURNED.match(text) or _ADDED.match(text)
    return found[0] if found else ""


def written_calls(reply: Sequence[Part]) -> tuple[str, list[str]] | None:
    """Where a client has written a reply's calls out in words, return what the model said, and the calls' ids."""
    said, calling, calls = _text(reply).rpartition(_CALLING)
    return (said, _CALL_ID.findall(calling + calls)) if calling else None


def written_tools(reply: Sequence[Part]) -> list[str]:
    """Return the tools that such calls name, and the functions that their code calls."""
    _, calling, calls = _text(reply).rpartition(_CALLING)
    return [tool or function for tool, function in _CALLED.findall(calls)] if calling else []


def rewrites(reply: Sequence[Part], echo: Sequence[Part]) -> bool:
    """Whether `echo` is this reply with its calls written out. Code that a stop sequence ended is closed there too."""
    if (written := written_calls(echo)) is None:
        return False
    said, ids = "".join(_text(reply).split()), {part.call_id for part in reply if part.kind == "call"}
    return bool(said or ids) and "".join(written[0].split()).startswith(said) and ids <= set(written[1])


def _text(parts: Sequence[Part]) -> str:
    return "\n".join(part.text for part in parts if part.kind == "text")


def recognise(
    dialect: Dialect,
    options: Options,
    before: Sequence[Payload],
    last: Facts | None,
    fresh: Described,
    *,
    called: bool = False,
    typed: Iterable[int] = (),
) -> Described:
    """Describe the plain output among these messages as such.

    `last` describes the last of those `before` them, `called` says whether one of those `has_called`, and `typed`
    says where the typed ones stand.
    """
    if not any(facts.typed for _, facts in fresh):
        return fresh
    reader, found = _Reader(dialect, options, before, fresh, called=called, typed=typed), list(fresh)
    for at, (message, facts) in enumerate(fresh):
        if facts.typed and not (facts.results or facts.output or facts.fixed or facts.summary):
            found[at] = message, (facts := reader.read(len(before) + at, facts, last))
            if facts.fleeting and at < _MOST_EXAMPLES and reader.says(len(before) + at, _END_OF_EXAMPLES):
                found[:at] = [(one, each if each.side == "system" else as_fleeting(each)) for one, each in found[:at]]
        elif facts.side == "assistant" and last and last.side == "user" and last.fleeting:
            found[at] = message, as_fleeting(facts) if reader.says(len(before) + at, "Ok") else facts
        elif facts.side == "system" and last and at == len(fresh) - 1 and last.side == "user" and reader.is_aider:
            found[at] = message, as_fleeting(facts)
        last = found[at][1]
    return found


def has_called(messages: Iterable[Facts]) -> bool:
    """Whether the model has called a tool of the agent's. Such an agent does not act in words."""
    return any(not own_tool(call.name) for facts in messages for call in facts.calls)


def for_opening(dialect: Dialect, options: Options, messages: Iterable[Payload]) -> Iterator[Facts]:
    """Describe a history as far as it is asked for, to find its log. Only aider's has to be read as a whole."""
    described = ((message, dialect.describe(as_value(message))) for message in messages)
    first = list(islice(described, _MOST_EXAMPLES))
    reader = _Reader(dialect, options, (), first)
    if any(facts.typed and reader.says(at, _CONTEXT) for at, (_, facts) in enumerate(first)):
        first = list(recognise(dialect, options, (), None, [*first, *described]))
    return (facts for _, facts in chain(first, described))


class _Reader:
    def __init__(
        self,
        dialect: Dialect,
        options: Options,
        before: Sequence[Payload],
        fresh: Described,
        *,
        called: bool = False,
        typed: Iterable[int] = (),
    ):
        self._dialect, self._options, self._before, self._fresh = dialect, options, before, fresh
        self._count = len(before) + len(fresh)
        self._called = called or has_called(facts for _, facts in fresh)
        self._typed, self._answers, self._followed = typed, printing.Answers(self._asks), 0

    def _value(self, at: int) -> Json:
        return as_value(self._before[at] if at < len(self._before) else self._fresh[at - len(self._before)][0])

    def _parts(self, at: int) -> list[Part]:
        return self._dialect.any_parts(self._value(at)) if 0 <= at < self._count else []

    def says(self, at: int, opening: str | tuple[str, ...]) -> bool:
        return _text(self._parts(at)).startswith(opening)

    @cached_property
    def is_aider(self) -> bool:
        """It makes no calls, and its files stand near one end of the history, so the search starts at both."""
        ends = (at for step in range((self._count + 1) // 2) for at in (step, self._count - 1 - step))
        parts = (part for at in ends for part in self._parts(at))
        return not self._called and any(part.kind == "text" and part.text.startswith(_FILES) for part in parts)

    def read(self, at: int, facts: Facts, last: Facts | None) -> Facts:
        parts = self._parts(at)
        texts = [part.text for part in parts if part.kind == "text"]
        if len(texts) == 1 and texts[0].startswith(_CONTEXT) and self.says(at + 1, "Ok") and self.is_aider:
            return as_fleeting(facts)
        if texts and at == self._count - 1 and (reminder := _REMINDER.search(texts[-1])) and self.is_aider:
            texts[-1] = texts[-1][: reminder.start()]
            lasting = self._ending_in(at, texts[-1])
            facts = replace(facts, digest=self._dialect.describe(lasting).digest, lasting=dumps(lasting))
        # What opens a conversation is its task, whatever it looks like.
        if not (texts and last and last.side != "system") or any(part.kind == "instructions" for part in parts):
            return facts
        kind = self._kind(at, texts, last)
        return as_output(facts, kind, lead_in(texts[0])) if kind else facts

    def _ending_in(self, at: int, last_text: str) -> Json:
        message = self._value(at)
        *others, end = blocks(content := message["content"])
        return message | {"content": last_text if isinstance(content, str) else [*others, end | {"text": last_text}]}

    def _kind(self, at: int, texts: list[str], last: Facts) -> PlainOutput:
        first, follows_reply = texts[0], last.side == "assistant" and not last.calls
        declared = all(any(re.match(pattern, text) for pattern in self._options.tool_output) for text in texts)
        if follows_reply and (declared or _OBSERVATION.match(first)):
            reply = self._parts(at - 1)
            if written_calls(reply) or (first.startswith("Error:\n") and first.endswith(_RETRY)):
                return "" if self._holds_a_persons_words(at, reply, texts) else "answer"
        answers = follows_reply or last.plain_output == "answer"
        if declared:
            return "answer" if answers else "report"
        if answers and self._is_minis(at, texts, follows_reply):
            return "answer"
        return "report" if len(texts) == 1 and self._is_aiders(at, first, follows_reply) else ""

    def _asks(self, tool: str) -> bool:
        return tool == "input" or authors.still_asks(tool, self._options)

    def _holds_a_persons_words(self, at: int, reply: list[Part], texts: list[str]) -> bool:
        if any(map(self._asks, written_tools(reply))) or any(mark in f"\n{text}" for text in texts for mark in _JOINED):
            return True
        return bool(written_calls(reply)) and self._first_prints_answer(at)

    def _first_prints_answer(self, output: int) -> bool:
        """Follow each step up to this one, once. An earlier step that asked is known by its output, which stayed."""
        typed, prints = set(self._typed), False
        self._typed = ()
        for at in range(self._followed + 1, output + 1):
            matters = self._answers.unprinted or at in typed or at >= len(self._before)
            prints = bool(matters) and self._follow(at)
        self._followed = output
        return prints

    def _follow(self, output: int) -> bool:
        reply = self._parts(output - 1)
        _, calling, rest = _text(reply).rpartition(_CALLING)
        matters = any(name in rest for name in self._answers.unprinted) or any(map(self._asks, written_tools(reply)))
        if not (calling and matters):
            return False
        return self._answers.follow(_CALLING.partition("\n")[2] + rest, failed=_RETRY in _text(self._parts(output)))

    def _is_minis(self, at: int, texts: list[str], follows_reply: bool) -> bool:
        returned = bool(_RETURNED.match(texts[0])) and texts[0].rstrip().endswith(_RETURNED_ENDS)
        if not all(text.startswith(_COMPLAINTS) for text in texts[returned:]):
            return False
        if not follows_reply:
            return not returned
        said, earlier = _text(self._parts(at - 1)), _text(self._parts(at - 2))
        at_work = bool(_RETURNED.match(earlier)) or earlier.startswith(_COMPLAINTS)
        return at_work or "mswea_bash_command" in said or (said.startswith("THOUGHT") and "```" in said)

    def _is_aiders(self, at: int, text: str, follows_reply: bool) -> bool:
        if not _ADDED.match(text):
            return follows_reply and bool(_ERRORS.match(text)) and self.is_aider
        # A failing test's output is added, and then sent once more as the prompt.
        again = _text(self._parts(at - 1)) in _OK and _text(self._parts(at - 2)) == text
        return (again or _text(self._parts(at + 1)) in _OK) and self.is_aider
