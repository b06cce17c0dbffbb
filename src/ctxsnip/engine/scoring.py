"""How well one round answers a query, and where in it."""

from collections.abc import Iterable
from math import log1p
from typing import NamedTuple

from ctxsnip.engine.sections import OPENING, Outline, Section, definitions
from ctxsnip.engine.words import Query, Text, words_in

# In characters.
_PASSAGE, _LINE, _GAP, _EARLY, _START_OF_PART = 400, 160, 8, 1000, 5
_USUAL_LABEL, _USUAL_DEFINITIONS = 150, 100
# Beyond so many, further matches of a term are looked for only near rarer terms.
_MOST_PLACED = 200
_SATURATION, _LENGTH_MATTERS = 1.2, 0.75
_FEW_WORDS = 3


class Overall(NamedTuple):
    """What counting the terms in every round tells of one. Each is a share of the query."""

    anywhere: float
    # A round is often found by the words of the one that led to it, or by what the model then made of it.
    in_round_before: float
    in_words_after: float
    # The terms that it lacks and the rounds around it have.
    nearby: float


class Signs(NamedTuple):
    """Each is a share of the query, unless it says otherwise."""

    anywhere: float
    in_round_before: float
    in_words_after: float
    nearby: float
    # In one line or the round's openings, in one line near the start of a call or a result, and in the query's order.
    in_line: float
    early: float
    in_order: float
    # In its label, and in the names that it defines, if the query just looks up a name.
    in_label: float
    in_definitions: float
    # The share of a file's name that the query has. One if it has the whole name, and just wants to see that file.
    file_named: float
    file_shown: float
    # One if it is the kind of round that the query asks for.
    is_wanted: float
    # One for a commit that was not asked for. Its message sums up the work, and so has all the words of other rounds.
    is_stray_commit: float
    # The logarithm of its calls' and results' length. A round that holds the thing beats one that only speaks of it.
    size: float


# `python -m benchmarks.recall fit` fits these. A point more makes a round about e times as likely to be the one.
WORTH = Signs(
    anywhere=4.26,
    in_round_before=1.09,
    in_words_after=1.37,
    nearby=1.79,
    in_line=5.27,
    early=1.53,
    in_order=3.02,
    in_label=7.16,
    in_definitions=7.14,
    file_named=1.09,
    file_shown=1.39,
    is_wanted=1.05,
    is_stray_commit=-2.28,
    size=0.29,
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
        return sum(sign * worth for sign, worth in zip(self.signs, WORTH, strict=True))


def bm25(weights: list[float], counts: Iterable[int], relative_length: float) -> float:
    damping = _SATURATION * (1 - _LENGTH_MATTERS + _LENGTH_MATTERS * relative_length)
    return sum(weight * count / (count + damping) for weight, count in zip(weights, counts, strict=True))


def weigh(query: Query, weights: list[float], sections: list[Section], outline: Outline, overall: Overall) -> Weighed:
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
    wanted = query.kinds or {"read"}
    is_lookup = "read" in wanted and len(query.lowered.split()) <= _FEW_WORDS
    is_named = any(name.lower() in query.lowered for name in outline.files)
    signs = Signs(
        *overall,
        in_line=max((share(each.terms | opening) for each in lines), default=0),
        early=max((each.weight / (1 + each.start / _EARLY) for each in work), default=0),
        in_order=sum(map(share, pairs)) / 2,
        in_label=held_by(outline.label, _USUAL_LABEL),
        in_definitions=held_by(definitions(sections, outline.kinds), _USUAL_DEFINITIONS) if is_lookup else 0,
        file_named=max((_named(query, name) for name in outline.files), default=0),
        file_shown="read" in outline.kinds and wanted == {"read"} and is_named,
        is_wanted=bool(outline.kinds & wanted),
        is_stray_commit="commit" in outline.kinds - wanted,
        size=log1p(sum(len(sections[each.section].text) for each in work)),
    )
    return Weighed(signs, sorted(passages, key=lambda each: -each.weight), opening)


def _named(query: Query, file: str) -> float:
    parts = list(words_in(file.rpartition(".")[0] or file))
    return sum(part[:_START_OF_PART] in query.lowered for part in parts) / max(1, len(parts))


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
