"""What a search shows of each round that it found."""

from collections.abc import Iterable

from ctxsnip.core.facts import BYTES_PER_TOKEN, estimate_tokens
from ctxsnip.engine.ranking import Match
from ctxsnip.engine.scoring import Passage
from ctxsnip.engine.sections import Section

_MOST_EXCERPTS = 3
# A passage that weighs less than this share of the round's best is not shown.
_LEAST_OF_BEST = 0.5
# Of the room for a round, the share that goes to saying which call it was.
_CALL_SHARE = 0.15
# In characters, for each half of a line about a round.
_MENTION = 70
_GAP = "[…]"


def written(sections: Iterable[Section]) -> str:
    return "\n".join(
        f"--- {each.heading} ---" + ("" if each.kind in ("media", "form") else f"\n{each.text}") for each in sections
    )


def shown(name: str, match: Match, tokens: int) -> str:
    """Return a round whole if it fits, or else its densest passages, with results first."""
    sections = match.sections
    if sum(len(each.text) for each in sections) <= tokens * BYTES_PER_TOKEN:
        whole = written(sections)
        if estimate_tokens(whole) <= tokens:
            return f"=== {name} ===\n{whole}"
    best = [each for each in match.passages if each.weight >= _LEAST_OF_BEST * match.passages[0].weight]
    chosen = {each.section: each for each in best[:_MOST_EXCERPTS]}
    shares = dict.fromkeys(chosen, 1.0)
    # A result says little without its call, and whoever finds a call wants to know what came of it.
    calls = {sections[number].call_id for number in chosen if sections[number].call_id}
    calls = calls or set([each.call_id for each in sections if each.call_id][:1])
    for number in [number for number, each in enumerate(sections) if each.call_id in calls][: 2 * _MOST_EXCERPTS]:
        anywhere = next((each for each in match.passages if each.section == number), Passage(0, number, 0, 0))
        chosen.setdefault(number, anywhere)
        shares.setdefault(number, _CALL_SHARE if sections[number].kind == "call" else 1.0)
    excerpts = {}
    for number in sorted(chosen, key=lambda number: len(sections[number].text) / shares[number]):
        room = int(tokens * shares[number] / sum(shares.values()))
        excerpts[number] = sections[number]._replace(text=_around(sections[number].text, chosen[number], room))
        tokens -= estimate_tokens(written([excerpts[number]]))
        del shares[number]
    order = sorted(excerpts, key=lambda number: (sections[number].kind != "result", -chosen[number].weight))
    return f"=== {name}, in excerpts: recall this id for all of it ===\n" + written(map(excerpts.__getitem__, order))


def mentioned(name: str, match: Match) -> str:
    """Return one line by which a round can be told from others: what it called, and the words that matched."""
    pieces = [match.targets]
    pieces += [match.sections[best.section].text[best.start : best.start + 2 * _MENTION] for best in match.passages[:1]]
    return f"{name} " + f" {_GAP} ".join(" ".join(each.split())[:_MENTION] for each in pieces if each)


def _around(text: str, passage: Passage, tokens: int) -> str:
    """What follows a match tends to say more than what comes before it."""
    sample = text[passage.start : passage.start + max(1, tokens)]
    length = max(1, tokens) * len(sample) // max(1, estimate_tokens(sample))
    spare = max(0, length - (passage.end - passage.start))
    start = max(0, min(passage.start - spare // 4, len(text) - length))
    end = start + length
    if start:
        start = text.find("\n", start, passage.start) + 1 or start
    if end < len(text) and (line_end := text.rfind("\n", max(passage.end, end - spare // 4), end)) > 0:
        end = line_end
    return "\n".join([*([_GAP] if start else []), text[start:end], *([_GAP] if end < len(text) else [])])
