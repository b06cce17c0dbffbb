"""What the recording's next calls needed that was out of view, and whether a reader's recalls find it."""

from typing import NamedTuple

import msgspec

from benchmarks.reading.forms import Answer
from benchmarks.reading.playing import Run, Sent
from ctxsnip.replay.misses import needed_by, text_of

# How many recorded replies count as the next steps.
AHEAD = 5


class Needs(NamedTuple):
    # Names and quoted lines, as `replay` counts a miss.
    missing: list[str]
    found: list[str]
    # What each of the reader's recalls returns.
    recalled: list[str]


def next_steps(run: Run, number: int) -> range:
    return range(number, min(number + AHEAD, run.recording.stretch(number).stop))


def needs(run: Run, number: int, sent: Sent, answer: Answer) -> Needs:
    recording = run.recording

    def text(messages: list) -> str:
        return text_of(recording.parts(messages)).decode(errors="replace")

    said, seen, missing = text(recording.steps[number].messages), text(sent.request.messages), set()
    for at in next_steps(run, number):
        step = recording.steps[at]
        seen += text(step.new) if at > number else ""
        calls = (part for part in recording.parts(step.reply) if part.kind == "call")
        missing |= {need for call in calls for need in needed_by(call) if need not in seen and need in said}
    recalled = [
        run.answer(sent, "recall", msgspec.to_builtins(each), f"recall{at}") for at, each in enumerate(answer.recalls)
    ]
    return Needs(sorted(missing), sorted(need for need in missing if any(need in each for each in recalled)), recalled)
