"""Play a reader's snip over the rest of the recording, to see what it saves and what it makes the model miss."""

import runpy
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.reading.playing import Recording, Run, Sent
from ctxsnip import CtxsnipError, Json
from ctxsnip.core.codec import as_value
from ctxsnip.replay.misses import Misses

# Takes each request of one run in turn, and gives its `dollars`, its `tokens` and whether it was `refused`.
Meter = Callable[[Sent], dict[str, float]]


def own_meter() -> Meter:
    """The provider that `replay` simulates."""
    return lambda sent: {"dollars": sent.request.model.cost(sent.usage), "tokens": sent.usage.prompt}


def outside_meters(folder: Path) -> Callable[[], Meter]:
    """Load another model of Anthropic's API: see benchmarks/README.md for what its provider.py must have."""
    try:
        new_provider = runpy.run_path(str(folder / "provider.py"))["Provider"]
    except (OSError, ImportError, KeyError) as error:
        raise CtxsnipError(f"{folder} has no provider.py whose `Provider` can be loaded: {error}.") from error

    def meter() -> Meter:
        # Recorded signatures are not this provider's, so it cannot check them.
        provider = new_provider(binds=False)

        def measure(sent: Sent) -> dict[str, float]:
            seen, model = provider.judge(_body(sent), "", sent.request.entry.started_at), sent.request.model
            prompt = seen.read * model.read + (seen.write_cost + seen.tokens - seen.read - seen.written) * model.input
            dollars = (prompt + sent.usage.output * model.output) / 1e6
            return {"dollars": dollars, "tokens": seen.tokens, "refused": bool(seen.faults)}

        return measure

    return meter


def _body(sent: Sent) -> Json:
    """The system prompt and tools are seldom recorded, so filler of their size stands in."""
    head, raised = sent.request.head, sent.request.breakpoints

    def marked(asked: str | None, floor: str) -> Json:
        return {"cache_control": {"type": "ephemeral", "ttl": "1h" if floor == "1h" else asked}} if asked else {}

    def copied(content: Any) -> Any:
        return content if isinstance(content, str) else [dict(block) for block in content]

    system = {"type": "text", "text": "..." * head.tokens} | marked(next(iter(head.breakpoints), None), raised.head)
    messages = [each | {"content": copied(each["content"])} for each in map(as_value, sent.request.messages)]
    return {"system": [system], "messages": messages} | marked(head.tail_breakpoint, raised.tail)


def play_on(recording: Recording, number: int, snip: Json | None, meter: Meter) -> tuple[Counter[str], str]:
    """Return the totals from this request up to the client's next compaction, and what the snip was answered."""
    run, stretch, misses = Run(recording), recording.stretch(number), Misses(recording.dialect)
    totals, answer = Counter(), ""
    for at, sent in run.until(number):
        if at in stretch:
            meter(sent)
    misses.add(recording.parts(recording.steps[number].messages))
    if snip:
        asked, answer = run.snip(snip)
        totals.update(meter(asked))
    for at, sent in run.until(stretch.stop):
        step = recording.steps[at]
        misses.add(recording.parts(step.new) if at > number else ())
        reply = recording.parts(step.reply)
        totals.update(meter(sent) | {"requests": 1, "misses": misses.missed(reply, sent.request)[0]})
        misses.add(reply)
        if snip and at == number:
            totals["at_once"] = sum(bool(edit.snip_metadata.fired_snips) for edit in sent.edits)
    return totals, answer
