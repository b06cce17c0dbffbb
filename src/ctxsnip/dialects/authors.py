"""Who wrote each part of a message, whatever role it travels in.

The model wrote what is in an assistant message, and ctxsnip what the layout adds. A user message is a person's and a
result a tool's, except where `CLIENTS` says otherwise. A request need not name its client, so every row applies to all.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from msgspec.structs import replace

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Facts, Part
from ctxsnip.core.options import Options, by_glob

Author = Literal["person", "tool", "client", "model", "ctxsnip"]

_OPEN, _CLOSE = "<system-reminder>", "</system-reminder>"


@dataclass(frozen=True, slots=True, kw_only=True)
class Client:
    """How one client marks what a role does not tell. Each text is how a part opens, unless it is a tag's name."""

    # The client's, in a user message: its instructions, its own summary, and what it asks in an aside.
    instructions: tuple[str, ...] = ()
    summaries: tuple[str, ...] = ()
    asides: tuple[str, ...] = ()
    # What it says in the person's place to go on after a compaction of its own.
    resumes: tuple[str, ...] = ()
    # Patterns for the reminders that speak of their moment only. Any other is taken to be an instruction.
    passing: tuple[str, ...] = ()
    # The client's only in the Responses format, and only if nothing follows the closing tag.
    context: tuple[str, ...] = ()
    # A tool's, in a user or system message: tags, the client's words before and after them, and those before media.
    output_tags: tuple[str, ...] = ()
    output_headers: tuple[str, ...] = ()
    output_footers: tuple[str, ...] = ()
    media: tuple[str, ...] = ()
    # A person's, in a result: patterns for a whole result, tags at any position, and the tools that ask a person.
    answers: tuple[str, ...] = ()
    answer_tags: tuple[str, ...] = ()
    asking_tools: tuple[str, ...] = ()


CLIENTS = {
    "Claude Code": Client(
        instructions=("Base directory for this skill:",),
        summaries=("This session is being continued from a previous conversation",),
        asides=(
            "CRITICAL: Respond with TEXT ONLY",
            "[SUGGESTION MODE:",
            "The user stepped away and is coming back.",
            f"{_OPEN}This is a side question from the user.",
        ),
        passing=(
            rf"<total_tokens>[^<]*</total_tokens>\s*{_CLOSE}",
            "Whenever you read a file",
            "The (?:TodoWrite tool hasn't|task tools haven't) been used",
            "Warning: the file exists",
        ),
        # The caveat only introduces a command's output, and so goes with it.
        output_tags=(
            "task-notification",
            "local-command-stdout",
            "local-command-stderr",
            "local-command-caveat",
            "bash-stdout",
            "bash-stderr",
        ),
        output_headers=("[SYSTEM NOTIFICATION - NOT USER INPUT]",),
        output_footers=("Read the output file to retrieve the result:", "Full transcript available at:"),
        answers=(
            "(?:the )?user (?:has answered|answered|doesn't want|did not answer|said|declined)",
            "your questions have been answered",
            "permission for this tool use was denied",
        ),
        asking_tools=("AskUserQuestion",),
    ),
    "Codex": Client(
        instructions=("<skill>", "# AGENTS.md instructions"),
        summaries=("Another language model started to solve this problem",),
        asides=("You are performing a CONTEXT CHECKPOINT COMPACTION",),
        context=(
            "<environment_context>",
            "<user_instructions>",
            "<turn_aborted>",
            "<codex_internal_context",
            "<recommended_plugins>",
        ),
        output_tags=("subagent_notification",),
        # From inside `exec`, the call does not show which tool was used.
        answers=(r'\{\s*"answers"\s*:\s*\{\s*"[^"]*"\s*:\s*\{\s*"answers"',),
        asking_tools=("request_user_input",),
    ),
    "OpenCode": Client(
        instructions=("<skill_content",),
        summaries=("What did we do so far?",),
        resumes=("Continue if you have next steps",),
        media=("Attached media from tool result:", "Attached image(s) from tool result:"),
        answers=("(?:the )?user (?:rejected|dismissed)",),
        asking_tools=("question",),
    ),
    "Cline and Roo Code": Client(
        answers=(r'\{\s*"status"\s*:\s*"(?:denied|approved)"[^{}]{0,200}"feedback"\s*:\s*"(?:[^"\\]|\\.)*"\s*\}\s*$',),
        answer_tags=("feedback", "user_message", "answer"),
        asking_tools=("ask_followup_question",),
    ),
}


def _all(column: Callable[[Client], tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(each for client in CLIENTS.values() for each in column(client))


_INSTRUCTIONS, _CONTEXT = _all(lambda row: row.instructions), _all(lambda row: row.context)
_SUMMARIES, _ASIDES = _all(lambda row: row.summaries), _all(lambda row: row.asides)
_MEDIA, _FOOTERS = _all(lambda row: row.media), _all(lambda row: row.output_footers)
_ASKING_TOOLS, _RESUMES = _all(lambda row: row.asking_tools), _all(lambda row: row.resumes)
_HEADER = re.compile(rf"\s*({_OPEN}\s*)?(?:{'|'.join(map(re.escape, _all(lambda row: row.output_headers)))})[^<]*")
_TRANSCRIPT = re.compile(r"read the full transcript at: [^\n]{0,4096}[/\\]([0-9a-f-]{36})\.jsonl$", re.MULTILINE)
_PASSING = re.compile(rf"{_OPEN}\s*(?:{'|'.join(_all(lambda row: row.passing))})")
_OUTPUT_TAG = re.compile(rf"\s*<({'|'.join(_all(lambda row: row.output_tags))})>")
_ANSWER_TAG = re.compile(rf"<({'|'.join(_all(lambda row: row.answer_tags))})>")
_ANSWER_ENDS = tuple(f"</{tag}>" for tag in _all(lambda row: row.answer_tags))
# Formats with no flag for a failure say it in words, ahead of the answer.
_ANSWER = re.compile(rf"\s*(?:Error: |<tool_use_error>)*(?:{'|'.join(_all(lambda row: row.answers))})", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ASKING, _PEOPLE = {"ask", "confirm", "consult", "clarify"}, {"user", "human", "person", "customer", "operator"}
# The line before a tag says whether the user approved or refused.
_LEAD_IN = re.compile(r"\bThe user [^\n<]{0,150}\n?\Z")
_LEAD_IN_REACH = 170
# A result with more tagged answers than this is a file that uses the same tags. A client adds its own at an end.
_MOST_ANSWERS = 8


# In a user message


def of_parts(parts: Iterable[Json], *, context: bool = False) -> list[Author]:
    """Return the author of each content part of a user message."""
    found: list[Author] = []
    attaching = False
    for part in parts:
        if (text := part.get("text")) is None:
            kind = part.get("type")
            found.append(
                "tool" if attaching or kind == "tool_result" else "client" if kind == "compaction" else "person"
            )
        elif (attaching := text in _MEDIA) or _is_output(text):
            found.append("tool")
        elif is_instruction(text) or (context and text.startswith(_CONTEXT) and text.rstrip().endswith(">")):
            found.append("client")
        else:
            found.append("person")
    return found


def _is_output(text: str) -> bool:
    """Clients may join what was typed to a tool's output. All of such a text counts as typed."""
    if header := _HEADER.match(text):
        text = text[header.end() :].rstrip().removesuffix(_CLOSE if header[1] else "")
    end = 0
    while opening := _OUTPUT_TAG.match(text, end):
        closing = f"</{opening[1]}>"
        if (end := text.find(closing, opening.end())) < 0:
            return False
        end += len(closing)
    if not end:
        return False
    rest = text[end:].strip()
    return not rest or (rest.startswith(_FOOTERS) and "\n" not in rest)


def is_instruction(text: str) -> bool:
    """Whether a text block is the client's doing and holds nothing that was typed."""
    text = text.strip()
    if not text.startswith(_OPEN):
        return text.startswith(_INSTRUCTIONS)
    return text.endswith(_CLOSE) and not any(
        after.partition(_OPEN)[0].strip() for after in text.split(_CLOSE)[1:] if _OPEN in after
    )


def is_passing(text: str) -> bool:
    text = text.strip()
    return bool(_PASSING.match(text)) and text.count(_OPEN) == 1 and text.endswith(_CLOSE)


def is_summary(parts: Iterable[Json]) -> bool:
    return any(part.get("text", "").startswith(_SUMMARIES) for part in parts)


def summarised_in(parts: Iterable[Part]) -> str:
    """Return the session that Claude Code's summary says it is of. The client's words follow the model's."""
    summary = next((part.text for part in parts if part.text.startswith(_SUMMARIES)), "")
    return str(next(reversed(_TRANSCRIPT.findall(summary)), ""))


def is_prompt(text: str) -> bool:
    """Whether a text that passes for typed is a person's, and no part of the client's compaction."""
    return not text.startswith(_SUMMARIES + _RESUMES)


def is_aside(parts: Sequence[Json]) -> bool:
    """A side question has the person's words after the client's."""
    return any(part.get("text", "").startswith(_ASIDES) for part in parts[-2:])


# In a result. Whatever is kept stays inside it: lifting it out would let any web page pose as the user.


@lru_cache(maxsize=1024)
def asks_a_person(tool: str) -> bool:
    """Whether it is a known client's tool for that, or plainly says so by the words of its name."""
    name = tool.rpartition("__")[2].rpartition(".")[2]
    words = {word.lower() for word in _WORD.findall(name)}
    plainly = "human" in words or words >= {"user", "input"} or bool(words & _ASKING and words & _PEOPLE)
    return plainly or name in _ASKING_TOOLS


def still_asks(tool: str, options: Options) -> bool:
    """As `asks_a_person`, unless the user has declared otherwise."""
    return asks_a_person(tool) and by_glob(options.tool_kinds, tool) not in ("read", "write")


def as_declared(facts: Facts, options: Options) -> Facts:
    if not (options.tool_kinds and any(call.asks_person for call in facts.calls)):
        return facts
    return replace(
        facts, calls=tuple(replace(each, asks_person=still_asks(each.name, options)) for each in facts.calls)
    )


def typed_in(result: str) -> str:
    """Return a person's words, with the client's marks around them."""
    if _ANSWER.match(result):
        return result
    # Nearly every result ends here, and a plain search is quicker than the pattern.
    if "<" not in result or not any(closing in result for closing in _ANSWER_ENDS):
        return ""
    found: list[str] = []
    unclosed: set[str] = set()
    end = 0
    for opening in _ANSWER_TAG.finditer(result):
        start, closing = opening.start(), f"</{opening[1]}>"
        if start < end or closing in unclosed:
            continue
        if (closed := result.find(closing, start)) < 0:
            unclosed.add(closing)
            continue
        lead_in = _LEAD_IN.search(result, max(end, start - _LEAD_IN_REACH), start)
        end = closed + len(closing)
        found.append(result[lead_in.start() if lead_in else start : end])
    return "\n".join(found if len(found) <= _MOST_ANSWERS else [found[0], found[-1]])


def _reminders(result: str) -> Iterator[tuple[int, int]]:
    """Yield where each reminder at a result's end starts and ends, the last first."""
    end = len(result.rstrip())
    while result.endswith(_CLOSE, 0, end) and (start := result.rfind(_OPEN, 0, end)) >= 0:
        yield start, end
        end = start
        while end and result[end - 1].isspace():
            end -= 1


def reminders_at(result: str) -> int:
    """Return where the tool's output ends, and the client's reminders begin."""
    return min(_reminders(result), default=(len(result),))[0]


def instructions_in(result: str) -> str:
    """Return the client's lasting words: all of a skill, or the lasting reminders at a result's end."""
    if result.startswith("<skill_content"):
        return result
    reminders = [result[start:end] for start, end in _reminders(result)]
    return "\n\n".join(each for each in reversed(reminders) if not is_passing(each)) if reminders else ""


def in_place_of(result: str, placeholder: str) -> str:
    """A person's words are part of the placeholder, so that a logged cut does not change with the table."""
    kept = instructions_in(result)
    return f"{placeholder}\n\n{kept}" if kept else placeholder
