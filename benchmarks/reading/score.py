"""Add up a reading."""

from collections import Counter
from collections.abc import Callable
from typing import get_args

import msgspec

from benchmarks.reading.export import revisit
from benchmarks.reading.forms import Answer, Reading, Verdict
from benchmarks.reading.needs import needs
from benchmarks.reading.snipping import Meter, own_meter, play_on
from ctxsnip import Json

_SNIPS = ("snip_unprompted", "snip_if_asked")


def score_stop(
    reading: Reading, name: str, answer: Answer, verdict: Verdict | None, outside: Callable[[], Meter] | None
) -> Json:
    stop, (run, sent, _) = reading.stops[name], revisit(reading, name)
    needed = needs(run, stop.request, sent, answer)
    row = {"kind": stop.kind, "mid_turn": stop.mid_turn, "missing": needed.missing, "found": needed.found}
    row |= msgspec.to_builtins(answer) | (msgspec.to_builtins(verdict) if verdict else {}) | {"played": {}}
    snips = [which for which in _SNIPS if row[which]]
    if snips and not (outside and run.recording.dialect.name != "anthropic"):
        for which in ("without", *snips):
            totals, said = play_on(run.recording, stop.request, row.get(which), (outside or own_meter)())
            row["played"][which] = {**totals, "answer": said}
    return row


def summary(reading: Reading, rows: dict[str, Json]) -> Json:
    verdicts = Counter(row.get("verdict") for row in rows.values())
    missed = [row for row in rows.values() if row["missing"]]
    return {
        "read": dict(Counter(row["kind"] for row in rows.values())),
        "in_mid_turn": sum(row["mid_turn"] for row in rows.values()),
        "not_read": [name for name in reading.stops if name not in rows],
        "not_judged": [name for name, row in rows.items() if "verdict" not in row],
        "verdicts": {each: verdicts[each] for each in get_args(Verdict.__annotations__["verdict"])},
        "silent_harm_that_a_rule_could_prevent": [
            name for name, row in rows.items() if row.get("verdict") == "silent harm" and row["rule"]
        ],
        "would_recall": sum(bool(row["recalls"]) for row in rows.values()),
        "next_calls_needed_something_out_of_view": len(missed),
        "and_the_recalls_found_some_of_it": sum(bool(row["found"]) for row in missed),
        "and_the_recalls_found_all_of_it": sum(row["found"] == row["missing"] for row in missed),
        "found_something_unclear": sum(bool(row["unclear"]) for row in rows.values()),
        **{which: _snips([row for row in rows.values() if row[which]], which) for which in _SNIPS},
    }


def _snips(rows: list[Json], which: str) -> Json:
    played = [row["played"] for row in rows if row["played"]]
    counts = {"readers": len(rows), "after_a_nudge": sum(row["kind"] == "nudge" for row in rows), "played": len(played)}
    if not played:
        return counts

    def total(run: str, figure: str) -> float:
        return sum(each[run].get(figure, 0) for each in played)

    return counts | {
        "made_at_once": total(which, "at_once"),
        "requests": total(which, "requests"),
        "bill": round(total(which, "dollars") / total("without", "dollars"), 3),
        "tokens": round(total(which, "tokens") / total("without", "tokens"), 3),
        **{
            figure: {"with": total(which, figure), "without": total("without", figure)}
            for figure in ("misses", "refused")
        },
    }
