"""Bring removed text back, exactly."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ctxsnip.core.facts import Part
from ctxsnip.core.ids import short_id
from ctxsnip.core.tree import Node
from ctxsnip.core.view import View

PAGE = 40_000
# A page's own heading and footer count against its limit.
_BODY = PAGE - 300
_WHOLE_MATCH = 6000
_AROUND = 700
_MOST_EXCERPTS = 4
_MOST_MATCHES = 20
_MEDIA_A_PAGE = 8

# Yields each node's parts, for each form in which the client has sent it, newest first.
Reader = Callable[[Sequence[Node]], Iterator[list[list[Part]]]]


@dataclass(frozen=True, slots=True)
class Answer:
    """What one of our tools returns."""

    text: str
    media: tuple[Part, ...] = ()
    uuids: tuple[str, ...] = ()

    @property
    def parts(self) -> list[Part]:
        return [Part("text", self.text), *self.media]


@dataclass(slots=True)
class _Passage:
    nodes: list[Node]
    text: str = ""
    media: list[Part] = field(default_factory=list)

    @property
    def name(self) -> str:
        return short_id(self.nodes[-1].uuid)


def write_out(side: str, parts: Iterable[Part]) -> str:
    """Put a message in plain text. Each part stands whole under a heading."""
    sections = []
    for part in parts:
        match part.kind:
            case "call":
                # Long arguments are what the model wrote, so they come back as it wrote them, with no JSON escapes.
                texts = {key: value for key, value in (part.arguments or {}).items() if isinstance(value, str)}
                plain = part.arguments and len(texts) == len(part.arguments)
                shown = "\n".join(f"{key}: {value}" for key, value in texts.items()) if plain else part.text
                sections.append(f"--- call {part.name} ---\n{shown}")
            case "result":
                sections.append(f"--- {'error' if part.failed else 'result'} ---\n{part.text}")
            case "media":
                sections.append(f"--- {part.name} ---")
            case "text" | "instructions" | "other":
                sections.append(f"--- {side} ---\n{part.text}")
    return "\n".join(sections)


def _passages(groups: list[list[Node]], read: Reader) -> Iterator[_Passage]:
    forms = read([node for group in groups for node in group])
    for group in groups:
        passage, texts = _Passage(group), []
        for node in group:
            versions = next(forms)
            written = dict.fromkeys(write_out(node.side, parts) for parts in versions)
            texts.append("\n--- an earlier form of the same message ---\n".join(written))
            passage.media += [part for parts in versions for part in parts if part.kind == "media"]
        passage.text = "\n".join(filter(None, texts))
        yield passage


def recall(
    earlier: list[Node], path: list[Node], view: View, read: Reader, ids: Sequence[str], query: str, page: int
) -> Answer:
    """Answer from a call's own ancestors: its path, and what compactions have replaced."""
    rounds: dict[str, list[Node]] = defaultdict(list)
    for node in (*earlier, *path):
        rounds[node.round or node.uuid].append(node)
    replaced = {node.uuid for node in earlier}

    def is_gone(group: list[Node]) -> bool:
        return any(
            node.uuid in replaced or view.hides(node.uuid) or node.uuid in view.cleared or len(node.versions) > 1
            for node in group
        )

    if ids:
        names = set(ids)
        named = [group for group in rounds.values() if any(names & {node.uuid, short_id(node.uuid)} for node in group)]
        if named:
            passages = list(_passages(named, read))
            text = "\n".join(f"=== {passage.name} ===\n{passage.text}" for passage in passages)
            return _page(text, page, passages, [part for passage in passages for part in passage.media])
        if not query:
            return Answer(f"No message has the id {ids[0][:40]}. Try a `query`, with words from what you need.")
    if not query:
        return Answer("Give the `id` of a removed step, or a `query` with words from it.")
    gone = [group for group in reversed(rounds.values()) if is_gone(group)]
    return _search(_passages(gone, read), query, page) if gone else Answer("Nothing has been removed so far.")


def _search(passages: Iterable[_Passage], query: str, page: int) -> Answer:
    """Find the phrase; failing that, all its words; failing that, the most of them. The newest come first."""
    phrase = query.lower()
    words = list(dict.fromkeys(phrase.split()))[:32]
    best, count = 1, 0
    found: list[_Passage] = []
    for passage in passages:
        text = passage.text.lower()
        score = len(words) + 1 if phrase in text else sum(word in text for word in words)
        if score > best:
            best, count, found = score, 0, []
        if score == best:
            count += 1
            found += [passage] * (len(found) < _MOST_MATCHES)
    if not found or best * 2 <= len(words):
        return Answer("Nothing removed matches that. Try other or fewer words.")
    pattern = re.compile("|".join(map(re.escape, [query] if best > len(words) else words)), re.IGNORECASE)
    sections = [_excerpts(passage, pattern) for passage in found]
    if count > len(found):
        sections.append(f"=== {count - len(found)} older steps match too: narrow the query to see them ===")
    return _page("\n".join(sections), page, found, [])


def _excerpts(passage: _Passage, pattern: re.Pattern[str]) -> str:
    text = passage.text
    if len(text) <= _WHOLE_MATCH:
        return f"=== {passage.name} ===\n{text}"
    excerpts: list[str] = []
    end = 0
    while len(excerpts) < _MOST_EXCERPTS and (match := pattern.search(text, end)):
        start, end = max(end, match.start() - _AROUND), match.end() + _AROUND
        excerpts.append(text[start:end])
    return f"=== {passage.name}, in excerpts: recall this id for all of it ===\n" + "\n[…]\n".join(excerpts)


def _page(text: str, page: int, passages: list[_Passage], media: list[Part]) -> Answer:
    pages = max(1, -(-len(text) // _BODY), -(-len(media) // _MEDIA_A_PAGE))
    if page > pages:
        return Answer(f"There is no page {page}: the last is {pages}.")
    body = text[(page - 1) * _BODY : page * _BODY]
    if pages > 1:
        more = f" Call again with page {page + 1} for more." if page < pages else ""
        body = f"[Page {page} of {pages}.{more}]\n{body}"
    shown = media[(page - 1) * _MEDIA_A_PAGE : page * _MEDIA_A_PAGE]
    return Answer(body, tuple(shown), tuple(node.uuid for passage in passages for node in passage.nodes))
