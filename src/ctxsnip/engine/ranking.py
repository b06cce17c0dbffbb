"""Which rounds a query is about.

There is no index, since searches are rare and requests are not. One pass counts the terms in every round (BM25). The
best few are then read again, and scored by where the terms stand.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from math import log, sqrt
from typing import NamedTuple

from ctxsnip.engine.scoring import Overall, Passage, Signs, bm25, weigh
from ctxsnip.engine.sections import OPENING, Describe, Section, outline
from ctxsnip.engine.words import Query, Text

_FINALISTS = 32
# In rounds, on each side.
_NEARBY = 2
# In choosing them, what a term adds by standing at the start of a call or of the model's words.
_IN_OPENING = 0.4
# Among a few rounds no word could be rare, so each search is taken to have this many more.
_UNSEEN_ROUNDS = 20
# Something matches only if a round holds all of the query, or this share of it in one place.
_LEAST_HELD = 0.57
# Any other round may score so much less than the best such round.
_MARGIN = 4.0


class Match(NamedTuple):
    exact: bool
    score: float
    # Its position among the rounds that were searched, so that the newer of two equals comes first.
    position: int
    sections: list[Section]
    # The best of each section that has one, best first.
    passages: list[Passage]
    # What its calls were aimed at.
    targets: str
    signs: Signs
    # It holds enough of the query to be a match, whatever other rounds there are.
    is_sure: bool


class _Counted(NamedTuple):
    exact: bool
    length: int
    counts: list[int]
    # The terms at the start of a call or of the model's words, and of its words alone.
    opening: list[int]
    said: list[int]


# Yields the rounds at these positions, so that few are held at once.
Read = Callable[[Sequence[int]], Iterable[list[Section]]]


class Ranked(NamedTuple):
    """Each is best first."""

    matches: list[Match]
    # Where nothing matches: the rounds that have several of the query's words in one place.
    near: list[Match]


def rank(query: Query, rounds: int, read: Read, describe: Describe) -> Ranked:
    matches = sorted(finalists(query, rounds, read, describe), key=lambda each: each[:3], reverse=True)
    sure = [each.score for each in matches if each.is_sure]
    if not sure:
        return Ranked([], [each for each in matches if any(len(passage.terms) > 1 for passage in each.passages)])
    return Ranked([each for each in matches if each.exact or each.score >= max(sure) - _MARGIN], [])


def finalists(query: Query, rounds: int, read: Read, describe: Describe) -> Iterator[Match]:
    counted = [_count(query, sections) for sections in read(range(rounds))]
    holders = [sum(bool(each.counts[term]) for each in counted) for term in range(len(query.terms))]
    # The root, since the rarest word of a query is often the asker's own, and stands in some round only by chance.
    rarities = [sqrt(log((rounds + _UNSEEN_ROUNDS) / (held + 0.5))) for held in holders]
    weights = [rarity * term.worth for rarity, term in zip(rarities, query.terms, strict=True)]
    total = sum(weight for weight, held in zip(weights, holders, strict=True) if held) or 1
    weights = [weight / total for weight in weights]
    needs = [rarity * term.need for rarity, term in zip(rarities, query.terms, strict=True)]
    needs = needs if any(needs) else rarities
    usual = max(1, sum(each.length for each in counted) / rounds)

    def anywhere(each: _Counted) -> float:
        return bm25(weights, each.counts, each.length / usual)

    def overall(position: int) -> Overall:
        each, around = counted[position], counted[max(0, position - _NEARBY) : position + _NEARBY + 1]
        lacking = (term for term, count in enumerate(each.counts) if not count)
        return Overall(
            anywhere=anywhere(each),
            in_round_before=anywhere(counted[position - 1]) if position else 0,
            in_words_after=sum(weights[term] for after in counted[position + 1 : position + 2] for term in after.said),
            nearby=sum(weights[term] for term in lacking if any(other.counts[term] for other in around)),
        )

    def is_enough(terms: Iterable[int]) -> bool:
        return sum(needs[term] for term in terms) > _LEAST_HELD * sum(needs)

    def is_certain(each: _Counted) -> bool:
        held = list(zip(query.terms, needs, each.counts, strict=True))
        has_all = bool(held) and all(count for _, need, count in held if need)
        return each.exact or has_all or any(count and term.suffices for term, _, count in held)

    def promise(position: int) -> tuple[bool, float, int]:
        each = counted[position]
        return each.exact, anywhere(each) + _IN_OPENING * sum(weights[term] for term in each.opening), position

    candidates = [position for position, each in enumerate(counted) if each.exact or any(each.counts)]
    candidates.sort(key=promise, reverse=True)
    # A round that holds a name of the query is found, however many hold more of its other words.
    certain = islice((position for position in candidates if is_certain(counted[position])), 1)
    chosen = sorted({*candidates[:_FINALISTS], *certain})
    for position, sections in zip(chosen, read(chosen), strict=True):
        each, about = counted[position], outline(sections, describe)
        found = weigh(query, weights, sections, about, overall(position))
        is_sure = is_certain(each) or any(is_enough(passage.terms | found.opening) for passage in found.passages)
        yield Match(each.exact, found.score, position, sections, found.passages, about.targets, found.signs, is_sure)


def _count(query: Query, sections: list[Section]) -> _Counted:
    texts = [f"{each.heading}\n{each.text}" if each.kind == "call" else each.text for each in sections]
    text = Text.of("\n".join(texts))
    counts = [term.frequency(text) for term in query.terms]

    def at_start_of(*kinds: str) -> list[int]:
        starts = (one[:OPENING] for one, each in zip(texts, sections, strict=True) if each.kind in kinds)
        start = "\n".join(starts).lower()
        return [number for number, term in enumerate(query.terms) if counts[number] and term.root in start]

    exact = query.longest in text.lowered and bool(query.phrase.places(text, 1))
    return _Counted(exact, len(text.written), counts, at_start_of("call", "text"), at_start_of("text"))
