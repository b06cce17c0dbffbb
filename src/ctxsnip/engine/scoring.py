"""How well one round answers a query, and where in it."""

from collections.abc import Iterable
from math import log1p
from typing import NamedTuple

from ctxsnip.engine.sections import OPENING, Outline, Section
from ctxsnip.engine.words import Query, Text

# In characters.
_PASSAGE, _LINE, _GAP, _EARLY = 400, 160, 8, 1000
_USUAL_LABEL, _USUAL_DEFINITIONS = 120, 400
# Beyond so many, further matches of a term are looked for only near rarer terms.
_MOST_PLACED = 200
_SATURATION, _LENGTH_MATTERS = 1.2, 0.75


class Signs(NamedTuple):
    """Each is a share of the query, unless it says otherwise."""

    # The terms anywhere in the round, in one passage, and in one line or in the round's openings.
    anywhere: float
    in_passage: float
    in_line: float
    # In one line near the start of a call or a result, and side by side as in the query.
    early: float
    in_order: float
    # In its label, and in the lines that begin a definition.
    in_label: float
    in_definitions: float
    # One if it is the kind of round that the query asks for.
    is_wanted: float
    # The logarithm of its calls' and results' length. A round that holds the thing beats one that only speaks of it.
    size: float


# Fitted to the queries that docs/recall.md describes. A point more makes a round about e times as likely to be right.
_WORTH = Signs(
    anywhere=4.6,
    in_passage=2.7,
    in_line=5.4,
    early=3.3,
    in_order=5.6,
    in_label=8.0,
    in_definitions=2.2,
    is_wanted=1.6,
    size=0.25,
)


class Passage(NamedTuple):
    weight: float
    section: int
    start: int
    end: int
    terms: frozenset[int] = frozenset()


class Weighed(NamedTuple):
    signs: Signs
    # The best of each section that has one, best first.
    passages: list[Passage]
    # The terms at the start of a call or of the model's words.
    opening: set[int]

    @property
    def score(self) -> float:
        return sum(sign * worth for sign, worth in zip(self.signs, _WORTH, strict=True))


def bm25(weights: list[float], counts: Iterable[int], relative_length: float) -> float:
    damping = _SATURATION * (1 - _LENGTH_MATTERS + _LENGTH_MATTERS * relative_length)
    return sum(weight * count / (count + damping) for weight, count in zip(weights, counts, strict=True))


def weigh(query: Query, weights: list[float], sections: list[Section], outline: Outline, anywhere: float) -> Weighed:
    passages, lines, pairs = list[Passage](), list[Passage](), set[tuple[int, int]]()
    opening = set[int]()
    for number, section in enumerate(sections):
        text = Text.of(section.text)
        places = _places(query, text)
        first = {term for at, term in places if at < OPENING}
        if section.kind == "call":
            first |= {term for _, term in _places(query, Text.of(section.heading))}
        if section.kind in ("call", "text"):
            opening |= first
        pairs.update(_side_by_side(query, places))
        lines.append(_densest(places, weights, _LINE, number))
        passage = _densest(places, weights, _PASSAGE, number)
        for at in query.phrase.places(text, 1):
            passage = Passage(2 + passage.weight, number, at, at, passage.terms)  # no passage without it weighs 2
        if passage.weight or first:
            passages.append(passage)

    def share(terms: Iterable[int]) -> float:
        return sum(weights[term] for term in terms)

    def held_by(part: str, usual: int) -> float:
        text = Text.of(part)
        return bm25(weights, (term.frequency(text) for term in query.terms), len(part) / usual)

    work = [each for each in lines if sections[each.section].kind in ("call", "result")]
    signs = Signs(
        anywhere=anywhere,
        in_passage=max((share(each.terms) for each in passages), default=0),
        in_line=max((share(each.terms | opening) for each in lines), default=0),
        early=max((each.weight / (1 + each.start / _EARLY) for each in work), default=0),
        in_order=sum(map(share, pairs)) / 2,
        in_label=held_by(outline.label, _USUAL_LABEL),
        in_definitions=held_by(outline.definitions, _USUAL_DEFINITIONS),
        is_wanted=bool(outline.kinds & query.kinds),
        size=log1p(sum(len(sections[each.section].text) for each in work)),
    )
    return Weighed(signs, sorted(passages, key=lambda each: -each.weight), opening)


def _places(query: Query, text: Text) -> list[tuple[int, int]]:
    found = [term.places(text, _MOST_PLACED) for term in query.terms]
    rare = [at for places in sorted(found, key=len) if len(places) < _MOST_PLACED for at in places][:_MOST_PLACED]
    for term, places in zip(query.terms, found, strict=True):
        if len(places) == _MOST_PLACED:
            near = (term.pattern.finditer(text.written, at - _PASSAGE, at + _PASSAGE) for at in rare)
            places += [match.start() for matches in near for match in matches]
    return sorted({(at, number) for number, places in enumerate(found) for at in places})


def _side_by_side(query: Query, places: list[tuple[int, int]]) -> Iterable[tuple[int, int]]:
    latest: dict[int, int] = {}
    for at, term in places:
        before = query.before.get(term, -1)
        if before in latest and 0 < at - latest[before] <= len(query.terms[before].root) + _GAP:
            yield before, term
        latest[term] = at


def _densest(places: list[tuple[int, int]], weights: list[float], length: int, section: int) -> Passage:
    """Return the first stretch of this length in which the different terms weigh most."""
    most, best, inside, weight, first = 0.0, slice(0), [0] * len(weights), 0.0, 0
    for last, (at, term) in enumerate(places):
        weight += 0 if inside[term] else weights[term]
        inside[term] += 1
        while places[first][0] < at - length or inside[places[first][1]] > 1:
            leaving, first = places[first][1], first + 1
            inside[leaving] -= 1
            weight -= 0 if inside[leaving] else weights[leaving]
        if weight > most + 1e-6:
            most, best = weight, slice(first, last + 1)
    if not (stretch := places[best]):
        return Passage(0, section, 0, 0)
    return Passage(most, section, stretch[0][0], stretch[-1][0], frozenset(term for _, term in stretch))
