"""Which rounds a query is about, and where in each.

There is no index, since searches are rare and requests are not. One pass counts the terms in every round (BM25). The
best few are then read again, to see how close together the terms stand.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from heapq import nlargest
from math import log, log1p, sqrt
from typing import NamedTuple

from ctxsnip.engine.words import Query, Term

# In characters.
_PASSAGE, _LINE, _OPENING = 400, 80, 300
_FINALISTS = 40
# Beyond so many, further matches of a term add nothing to a round's count, and are looked for only near rarer terms.
_MOST_COUNTED, _MOST_PLACED = 8, 200
_SATURATION, _LENGTH_MATTERS = 1.2, 0.4
# Among a few rounds no word could be rare, so each search is taken to have this many more.
_UNSEEN_ROUNDS = 20
# What counts towards a score, each as a share of the query: the terms anywhere in the round, in one passage, in one
# line, and in the opening of a call or of the model's words. These say what a round is about.
_ANYWHERE, _IN_PASSAGE, _IN_LINE, _IN_CALL, _IN_OPENING = 3.5, 3.0, 3.5, 2.0, 1.5
# A round that holds the thing itself beats one that only speaks of it, and a newer one is likelier to be still true.
_RESULT_SIZE, _NEWNESS = 0.25, 0.5
# A round with only part of the query must hold this share of it in one place. Any must score this share of the best.
_LEAST_HELD, _LEAST_OF_BEST = 0.57, 0.7


class Section(NamedTuple):
    """One part of a round, as `recall` writes it."""

    kind: str
    heading: str
    text: str = ""
    call_id: str = ""


class Passage(NamedTuple):
    weight: float
    section: int
    start: int
    end: int
    terms: frozenset[int] = frozenset()


class Match(NamedTuple):
    exact: bool
    score: float
    # Its position among the rounds that were searched, so that the newer of two equals comes first.
    position: int
    sections: list[Section]
    # The best of each section that has one, best first.
    passages: list[Passage]


class _Counted(NamedTuple):
    exact: bool
    length: int
    counts: list[int]


def rank(query: Query, rounds: int, read: Callable[[Sequence[int]], Iterable[list[Section]]]) -> list[Match]:
    """Return the matches, best first. `read` yields the rounds at these positions, so that few are held at once."""
    counted = [_count(query, sections) for sections in read(range(rounds))]
    holders = [sum(bool(each.counts[term]) for each in counted) for term in range(len(query.terms))]
    rarities = [log((rounds + _UNSEEN_ROUNDS) / (held + 0.5)) for held in holders]
    weights = [rarity * term.worth for rarity, term in zip(rarities, query.terms, strict=True)]
    found = sum(weight for weight, held in zip(weights, holders, strict=True) if held) or 1
    weights = [weight / found for weight in weights]
    # A word that is nowhere counts as very rare, but may only be the asker's own. So rarity matters less here.
    needs = [sqrt(rarity) * term.need for rarity, term in zip(rarities, query.terms, strict=True)]
    needs = needs if any(needs) else rarities
    usual = max(1, sum(each.length for each in counted) / rounds)

    def anywhere(each: _Counted) -> float:
        damping = _SATURATION * (1 - _LENGTH_MATTERS + _LENGTH_MATTERS * each.length / usual)
        return sum(weight * count / (count + damping) for weight, count in zip(weights, each.counts, strict=True))

    def is_enough(terms: Iterable[int]) -> bool:
        return sum(needs[term] for term in terms) > _LEAST_HELD * sum(needs)

    def is_certain(each: _Counted) -> bool:
        held = list(zip(query.terms, needs, each.counts, strict=True))
        has_all = bool(held) and all(count for _, need, count in held if need)
        return each.exact or has_all or any(count and term.suffices for term, _, count in held)

    candidates = (
        (each.exact, _ANYWHERE * anywhere(each) + _NEWNESS * position / rounds, position)
        for position, each in enumerate(counted)
        if is_certain(each) or is_enough(term for term, count in enumerate(each.counts) if count)
    )
    finalists, matches = nlargest(_FINALISTS, candidates), []
    for (exact, score, position), sections in zip(finalists, read([each[2] for each in finalists]), strict=True):
        closeness, passages, opening = _weigh(query, weights, sections)
        if is_certain(counted[position]) or any(is_enough(each.terms | opening) for each in passages):
            matches.append(Match(exact, score + closeness, position, sections, passages))
    matches.sort(key=lambda each: each[:3], reverse=True)
    return [each for each in matches if each.exact or each.score >= _LEAST_OF_BEST * matches[0].score]


def _count(query: Query, sections: list[Section]) -> _Counted:
    text = "\n".join(f"{each.heading}\n{each.text}" if each.kind == "call" else each.text for each in sections)
    lowered = text.lower()
    counts = [len(term.places(text, lowered, _MOST_COUNTED)) for term in query.terms]
    return _Counted(bool(query.phrase.places(text, lowered, 1)), len(text), counts)


def _weigh(query: Query, weights: list[float], sections: list[Section]) -> tuple[float, list[Passage], set[int]]:
    """Return what the terms' places add to a round's score, its passages, and the terms in its openings."""
    passages, in_line, in_call, in_opening = [], 0.0, set[int](), set[int]()
    for number, section in enumerate(sections):
        lowered = section.text.lower()
        places = _places(query.terms, section.text, lowered)
        opening = {term for at, term in places if at < _OPENING}
        if section.kind == "call":
            opening |= {term for _, term in _places(query.terms, section.heading, section.heading.lower())}
            in_call |= opening
        if section.kind in ("call", "text"):
            in_opening |= opening
        in_line = max(in_line, _densest(places, weights, _LINE, number).weight)
        passage = _densest(places, weights, _PASSAGE, number)
        for at in query.phrase.places(section.text, lowered, 1):
            passage = Passage(2 + passage.weight, number, at, at, passage.terms)  # no passage without it weighs 2
        if passage.weight or opening:
            passages.append(passage)

    def share(terms: Iterable[int]) -> float:
        return sum(weights[term] for term in terms)

    in_passage = max((share(each.terms | in_opening) for each in passages), default=0)
    size = log1p(sum(len(each.text) for each in sections if each.kind == "result"))
    score = _IN_PASSAGE * in_passage + _IN_LINE * in_line + _IN_CALL * share(in_call) + _IN_OPENING * share(in_opening)
    return score + _RESULT_SIZE * size, sorted(passages, key=lambda each: -each.weight), in_opening


def _places(terms: list[Term], text: str, lowered: str) -> list[tuple[int, int]]:
    found = [term.places(text, lowered, _MOST_PLACED) for term in terms]
    rare = [at for places in sorted(found, key=len) if len(places) < _MOST_PLACED for at in places][:_MOST_PLACED]
    for term, places in zip(terms, found, strict=True):
        if len(places) == _MOST_PLACED:
            near = (term.pattern.finditer(text, at - _PASSAGE, at + _PASSAGE) for at in rare)
            places += [match.start() for matches in near for match in matches]
    return sorted({(at, number) for number, places in enumerate(found) for at in places})


def _densest(places: list[tuple[int, int]], weights: list[float], length: int, section: int) -> Passage:
    """Return the first stretch of this length in which the different terms weigh most."""
    best, inside, weight, first = Passage(0, section, 0, 0), Counter[int](), 0.0, 0
    for at, term in places:
        weight += 0 if inside[term] else weights[term]
        inside[term] += 1
        while places[first][0] < at - length or inside[places[first][1]] > 1:
            leaving, first = places[first][1], first + 1
            inside[leaving] -= 1
            weight -= 0 if inside[leaving] else weights[leaving]
        if weight > best.weight + 1e-6:
            best = Passage(weight, section, places[first][0], at, frozenset(+inside))
    return best
