"""Bring removed text back, exactly."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ctxsnip.core.facts import Answer, Part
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


@dataclass(slots=True)
class _Recalled:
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


def _read_rounds(groups: list[list[Node]], read: Reader) -> Iterator[_Recalled]:
    forms = read([node for group in groups for node in group])
    for group in groups:
        recalled, texts = _Recalled(group), []
        for node in group:
            versions = next(forms)
            written = dict.fromkeys(write_out(node.side, parts) for parts in versions)
            texts.append("\n--- an earlier form of the same message ---\n".join(written))
            recalled.media += [part for parts in versions for part in parts if part.kind == "media"]
        recalled.text = "\n".join(filter(None, texts))
        yield recalled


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
            found_rounds = list(_read_rounds(named, read))
            text = "\n".join(f"=== {recalled.name} ===\n{recalled.text}" for recalled in found_rounds)
            return _page(text, page, found_rounds, [part for recalled in found_rounds for part in recalled.media])
        if not query:
            return Answer(f"No message has the id {ids[0][:40]}. Try a `query`, with words from what you need.")
    if not query:
        return Answer("Give the `id` of a removed step, or a `query` with words from it.")
    gone = [group for group in reversed(rounds.values()) if is_gone(group)]
    return _search(_read_rounds(gone, read), query, page) if gone else Answer("Nothing has been removed so far.")


def _search(found_rounds: Iterable[_Recalled], query: str, page: int) -> Answer:
    """Find the phrase; failing that, all its words; failing that, the most of them. The newest come first."""
    phrase = query.lower()
    words = list(dict.fromkeys(phrase.split()))[:32]
    best, count = 1, 0
    found: list[_Recalled] = []
    for recalled in found_rounds:
        text = recalled.text.lower()
        score = len(words) + 1 if phrase in text else sum(word in text for word in words)
        if score > best:
            best, count, found = score, 0, []
        if score == best:
            count += 1
            if len(found) < _MOST_MATCHES:
                found.append(recalled)
    if not found or best * 2 <= len(words):
        return Answer("Nothing removed matches that. Try other or fewer words.")
    pattern = re.compile("|".join(map(re.escape, [query] if best > len(words) else words)), re.IGNORECASE)
    sections = [_excerpts(recalled, pattern) for recalled in found]
    if count > len(found):
        sections.append(f"=== {count - len(found)} older steps match too: narrow the query to see them ===")
    return _page("\n".join(sections), page, found, [])


def _excerpts(recalled: _Recalled, pattern: re.Pattern[str]) -> str:
    text = recalled.text
    if len(text) <= _WHOLE_MATCH:
        return f"=== {recalled.name} ===\n{text}"
    excerpts: list[str] = []
    end = 0
    while len(excerpts) < _MOST_EXCERPTS and (match := pattern.search(text, end)):
        start, end = max(end, match.start() - _AROUND), match.end() + _AROUND
        excerpts.append(text[start:end])
    return f"=== {recalled.name}, in excerpts: recall this id for all of it ===\n" + "\n[…]\n".join(excerpts)


def _page(text: str, page: int, found_rounds: list[_Recalled], media: list[Part]) -> Answer:
    pages = max(1, -(-len(text) // _BODY), -(-len(media) // _MEDIA_A_PAGE))
    if page > pages:
        return Answer(f"There is no page {page}: the last is {pages}.")
    body = text[(page - 1) * _BODY : page * _BODY]
    if pages > 1:
        more = f" Call again with page {page + 1} for more." if page < pages else ""
        body = f"[Page {page} of {pages}.{more}]\n{body}"
    shown = media[(page - 1) * _MEDIA_A_PAGE : page * _MEDIA_A_PAGE]
    return Answer(body, tuple(shown), tuple(node.uuid for recalled in found_rounds for node in recalled.nodes))
