"""Bring removed text back, exactly."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from ctxsnip.core.codec import dumps
from ctxsnip.core.facts import BYTES_PER_TOKEN, IMAGE_TOKENS, Answer, Part, estimate_tokens
from ctxsnip.core.ids import short_id
from ctxsnip.core.tools import own_tool
from ctxsnip.core.tree import Node
from ctxsnip.core.view import View
from ctxsnip.engine.excerpts import mentioned, shown, written
from ctxsnip.engine.layout import Layout
from ctxsnip.engine.ranking import rank
from ctxsnip.engine.sections import Describe, Section
from ctxsnip.engine.words import read_query

PAGE = 40_000
# A page's own heading and footer count against its limit.
_FRAME = 300
_MEDIA_A_PAGE = 8
# The tokens of a search's answer, the most that its best match takes of them, and the matches on one page.
_SEARCH, _BEST, _MATCHES_A_PAGE = 2850, 1500, 4
# The matches after those, which get a line each.
_MENTIONED = 6
_SEALED = re.compile(r'("(?:encrypted_\w+|\w*signature)": ?)"[^"]*"')

# Yields each node's parts, for each form in which the client has sent it, newest first.
Reader = Callable[[Sequence[Node]], Iterator[list[list[Part]]]]


def start_within(text: str, size: int) -> str:
    """Return as many of its first characters as have this many bytes."""
    return text[: len(text[:size].encode(errors="replace")[:size].decode(errors="ignore"))]


def write_out(side: str, parts: Iterable[Part]) -> str:
    """Put a message in plain text, less its thinking. Each part stands whole under a heading."""
    return written(_sections(side, (part for part in parts if part.kind != "thinking")))


def _sections(side: str, parts: Iterable[Part]) -> Iterator[Section]:
    for part in parts:
        match part.kind:
            case "call":
                # Long arguments are what the model wrote, so they come back as it wrote them, with no JSON escapes.
                lines = [
                    f"{key}: {value if isinstance(value, str) else dumps(value).decode()}"
                    for key, value in (part.arguments or {}).items()
                ]
                yield Section("call", f"call {part.name}", "\n".join(lines) or part.text, part.call_id, part)
            case "result":
                yield Section("result", "error" if part.failed else "result", part.text, part.call_id)
            case "media":
                yield Section("media", part.name)
            case "thinking" if part.text:
                yield Section("thinking", "thinking", part.text)
            case "text" | "instructions":
                yield Section("text", side, part.text)
            case "other":
                yield Section("other", side, _SEALED.sub(r'\1"…"', part.text))


def _read_rounds(groups: Sequence[list[Node]], read: Reader) -> Iterator[tuple[list[Section], list[Part]]]:
    """Yield each round's text and media."""
    forms = read([node for group in groups for node in group])
    for group in groups:
        sections, media = list[Section](), list[Part]()
        for node in group:
            versions = next(forms)
            every = [list(_sections(node.side, parts)) for parts in versions]
            for number, form in enumerate(each for at, each in enumerate(every) if each not in every[:at]):
                sections += [Section("form", "an earlier form of the same message"), *form] if number else form
            media += [part for parts in versions for part in parts if part.kind == "media"]
        yield sections, media


def recall(
    earlier: list[Node],
    path: list[Node],
    view: View,
    layout: Callable[[], Layout],
    read: Reader,
    describe: Describe,
    ids: Sequence[str],
    query: str,
    page: int,
    room: int = sys.maxsize,
) -> Answer:
    """Answer from a call's own ancestors: its path, and what compactions have replaced.

    `layout` gives the request that the call answered. Only a search needs it, to see whose thinking was left out.
    `room` is the most estimated tokens in one answer.
    """
    rounds: dict[str, list[Node]] = defaultdict(list)
    for node in (*earlier, *path):
        rounds[node.round or node.uuid].append(node)
    if ids:
        names = set(ids)
        named = [group for group in rounds.values() if any(names & {node.uuid, short_id(node.uuid)} for node in group)]
        if named:
            return _whole(named, read, page, room)
        if not query:
            return Answer(f"No message has the id {ids[0][:40]}. Try a `query`, with words from what you need.")
    if not query:
        return Answer("Give the `id` of a removed step, or a `query` with words from it.")
    replaced = {node.uuid for node in earlier}
    replies = [piece for piece in layout().pieces if piece.side == "assistant"] if path else []
    stripped = {piece.message.uuid for piece in replies if piece.message and piece.patch}

    def is_gone(node: Node) -> bool:
        return node.uuid in replaced or view.lacks(node.uuid) or len(node.versions) > 1

    groups = [group for group in rounds.values() if any(is_gone(node) or node.uuid in stripped for node in group)]

    def out_of_view(positions: Sequence[int]) -> Iterator[list[Section]]:
        wanted = [groups[position] for position in positions]
        for group, (sections, _) in zip(wanted, _read_rounds(wanted, read), strict=True):
            gone = any(map(is_gone, group))
            yield _less_recalls(sections) if gone else [each for each in sections if each.kind == "thinking"]

    if not groups:
        return Answer("Nothing has been removed so far.")
    return _search(groups, out_of_view, describe, query, page, min(room, _SEARCH))


def _less_recalls(sections: list[Section]) -> list[Section]:
    """An earlier recall holds the very words of its query, and only copies of what they are about."""
    calls = (each for each in sections if each.kind == "call" and each.call_id)
    own = {each.call_id for each in calls if own_tool(each.heading.removeprefix("call ")) == "recall"}
    return [each for each in sections if each.call_id not in own]


def _search(
    groups: list[list[Node]],
    read: Callable[[Sequence[int]], Iterator[list[Section]]],
    describe: Describe,
    query: str,
    page: int,
    tokens: int,
) -> Answer:
    matches, near = rank(read_query(query), len(groups), read, describe)
    if not matches:
        lines = [mentioned(_name(groups[match.position]), match) for match in near[:_MENTIONED]]
        hint = ["[These steps have only some of its words. Recall an id if one is what you meant.]", *lines]
        nothing = "Nothing removed matches that. Try other words, or a name that it would hold."
        return Answer("\n".join([nothing, *hint]) if lines else nothing)
    pages = -(-len(matches) // _MATCHES_A_PAGE)
    if page > pages:
        return _no_page(page, pages)
    here, rest = matches[(page - 1) * _MATCHES_A_PAGE : page * _MATCHES_A_PAGE], matches[page * _MATCHES_A_PAGE :]
    more = [mentioned(_name(groups[match.position]), match) for match in rest[: _MENTIONED * tokens // _SEARCH]]
    texts, room = list[str](), tokens - estimate_tokens("\n".join(more))
    for match in here:
        share = room // (len(here) - len(texts)) if texts else _BEST * tokens // _SEARCH
        texts.append(shown(_name(groups[match.position]), match, share))
        room -= estimate_tokens(texts[-1])
    if page < pages:
        texts += [f"[More steps match, no better than these. Recall an id, or call again with page {page + 1}.]", *more]
    return Answer("\n".join(texts), uuids=tuple(node.uuid for match in here for node in groups[match.position]))


def _whole(groups: list[list[Node]], read: Reader, page: int, room: int) -> Answer:
    found = list(_read_rounds(groups, read))
    text = "\n".join(
        f"=== {_name(group)} ===\n{written(sections)}" for group, (sections, _) in zip(groups, found, strict=True)
    )
    media = [part for _, parts in found for part in parts]
    media_a_page = min(len(media), _MEDIA_A_PAGE, max(1, room // 2 // IMAGE_TOKENS))
    texts = list(_paged(text, max(_FRAME, (room - media_a_page * IMAGE_TOKENS) * BYTES_PER_TOKEN - _FRAME)))
    pages = max(len(texts), -(-len(media) // (media_a_page or 1)))
    if page > pages:
        return _no_page(page, pages)
    body = "".join(texts[page - 1 : page])
    if pages > 1:
        more = f" Call again with page {page + 1} for more." if page < pages else ""
        body = f"[Page {page} of {pages}.{more}]\n{body}"
    media = media[(page - 1) * media_a_page : page * media_a_page]
    return Answer(body, tuple(media), tuple(node.uuid for group in groups for node in group))


def _paged(text: str, most_bytes: int) -> Iterator[str]:
    """Tokens go by bytes, and a character may have four."""
    start = 0
    while start < len(text):
        page = start_within(text[start : start + PAGE - _FRAME], most_bytes)
        start += len(page)
        yield page


def _name(group: list[Node]) -> str:
    return short_id(group[-1].uuid)


def _no_page(page: int, pages: int) -> Answer:
    return Answer(f"There is no page {page}: the last is {pages}.")
