"""A query as terms, each of which finds its own other forms in a text: `retry` finds `retries` and `maxRetryCount`."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby, pairwise
from string import ascii_lowercase
from typing import Literal, NamedTuple, Self

Kind = Literal["read", "search", "edit", "run", "failure", "commit", "diff"]

_MOST_TERMS, _LONGEST_QUERY, _SHORTEST_PREFIX = 32, 2000, 6
_LONG_WORD, _SHORTEST_START, _SHORTEST_ABBREVIATION, _MOST_COUNTED = 7, 6, 5, 8
_FILLERS = frozenset(
    re.findall(
        r"\w+",
        """a an the and or but if of to in on at by for from with into about as than then so that this these those it
        its i me my we our you your is are was were be been do does did has have had got get gets can could should would
        will not no what which who when where why how many much make there all any some only just because
        against whether while vs via""",
    )
)
# They say what kind of thing is wanted, and the thing itself seldom says so.
_KINDS = frozenset(
    re.findall(
        r"\w+",
        """output result content source code file line function method definition implementation list full whole
        earlier previous last after before""",
    )
)
_KIND_WORTH = 0.5
# The beginnings of words that ask for one kind of round.
_ASKS_FOR: dict[Kind, str] = {
    "read": """read source code content implement defin struct function method class import section body full whole top
        how""",
    "search": "search grep find where which list uses usage locat places referenc caller who",
    "edit": """edit chang fix add updat remov delet replac switch rewr patch mov new writ wrote insert refactor creat
        renam""",
    "run": "run ran rerun result output pass",
    "failure": "fail error traceback crash exception conflict",
    "commit": "commit",
    "diff": "diff",
}
# The need for a verb, which is often the asker's own, and for a pair of letters that may span two words.
_LOOSE = 0.6
# Scripts that put no space between words, or before an ending: Thai to Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = re.compile("([\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af\uf900-\ufaff]+)")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_HASH = re.compile(r"(?=.*\d)[0-9a-f]{6,}|.{1,3}\d*", re.IGNORECASE)
_COINED = re.compile(r"\w[_.]\w\w|[a-z]{2}[A-Z]|[A-Za-z]-?\d{3}")
_AROUND_NAME = "\"'`()[]{}<>,.;:!?"
_ENDING = re.compile(r"(?:ations?|ions?|ments?|ures?|ings?|ers?|ie[sd]|e[sd]?|ly|y|(?<![su])s)$")
_ENDINGS = r"(?:e?ments?|ations?|ions?|ures?|ings?|[eo]rs?|ie[sd]|e[sd]?|e?ly|y|s)"
_LETTER = r"[^\W\d_]"


class Text(NamedTuple):
    written: str
    # Each letter stands where it does in the written text.
    lowered: str

    @classmethod
    def of(cls, written: str) -> Self:
        written = written.replace("İ", "I")  # the one letter whose small form is longer
        return cls(written, written.lower())


class Term(NamedTuple):
    # Every match begins with this, in lower case. Looking for it is far quicker than the pattern.
    root: str
    pattern: re.Pattern[str]
    # How much it adds to a round that holds it, and how much a round that lacks it falls short.
    worth: float = 1.0
    need: float = 1.0
    # It is a name that nobody would write by chance, so any round that holds it is a match.
    suffices: bool = False

    def frequency(self, text: Text) -> int:
        """Once it is known to be there, counting the root is near enough."""
        at = text.lowered.find(self.root)
        if at < 0 or not self.pattern.search(text.written, at):
            return 0
        return min(_MOST_COUNTED, text.lowered.count(self.root, at))

    def places(self, text: Text, most: int) -> list[int]:
        found, at = list[int](), text.lowered.find(self.root)
        while at >= 0 and len(found) < most and (match := self.pattern.search(text.written, at)):
            found.append(match.start())
            at = text.lowered.find(self.root, match.end())
        return found


class Query(NamedTuple):
    lowered: str
    phrase: Term
    # Its longest word, without which a text need not be searched for it.
    longest: str
    terms: list[Term]
    # By its number, the term that comes before a term.
    before: dict[int, int]
    # The kinds of round that it asks for.
    kinds: set[Kind]


def read_query(query: str) -> Query:
    """The query must not be blank."""
    query = Text.of(query.strip()[:_LONGEST_QUERY]).written
    terms, order = dict[str, Term](), list[str]()
    for written in query.split():
        words = list(words_in(name := written.strip(_AROUND_NAME)))
        for word in words:
            if word not in _FILLERS and (len(word) > 1 or word not in ascii_lowercase):
                term = _word(word)
                terms.setdefault(term.root, term)
                order.append(term.root)
        # A name counts whole too, so that `user_id` beats any user and any id.
        if len(words) > 1 and not _UNSPACED.search(name):
            whole = Term(name.lower(), _pattern(name, "(?![a-z0-9])"), suffices=bool(_COINED.search(name)))
            terms[whole.root] = whole
    # A long phrase may stop in the middle of a word, but not of a number.
    end = r"(?!\d)" if query[-1].isdecimal() else "(?![a-z])" if len(query) < _SHORTEST_PREFIX else ""
    phrase = Term(query.lower().split()[0], _pattern(query, end))
    numbers = {root: number for number, root in enumerate(list(terms)[:_MOST_TERMS])}
    before = {numbers[root]: numbers[last] for last, root in pairwise(order) if {last, root} <= numbers.keys()}
    plain = [word for word in query.lower().split() if word.strip(_AROUND_NAME).isalpha()]
    kinds = {kind for kind, starts in _ASKS_FOR.items() for word in plain if word.startswith(tuple(starts.split()))}
    if plain and plain[0].endswith(("ed", "ing")):  # as in "trimmed the comments"
        kinds.add("edit")
    longest = max(query.lower().split(), key=len)
    return Query(query.lower(), phrase, longest, [terms[root] for root in numbers], before, kinds)


def words_in(name: str) -> Iterator[str]:
    # A pattern's `\w` would break a word at each of its vowel signs and accents.
    runs = ("".join(run) for inside, run in groupby(name, lambda c: unicodedata.category(c)[0] in "LMN") if inside)
    for piece in (piece for run in runs for piece in _UNSPACED.split(run) if piece):
        if _UNSPACED.match(piece):
            yield from (piece[at : at + 2] for at in range(max(1, len(piece) - 1)))
        elif piece.isascii() and not _HASH.fullmatch(piece):
            yield from map(str.lower, _PART.findall(piece))
        else:
            yield piece.lower()


def _word(word: str) -> Term:
    if _UNSPACED.match(word):
        return Term(word, re.compile(word), need=_LOOSE)
    if not word.isascii():
        # Whatever the language, a word's last letters are the ones that change.
        root = word[: max(4, len(word) - 2)]
        return Term(root, _pattern(root, ""))
    if not word.isalpha():
        return Term(word, _pattern(word, r"(?!\d)" if word.isdecimal() else ""))
    root = _ENDING.sub("", word)
    root = root if len(root) >= 4 or (len(root) == 3 and word[3:] in ("s", "es", "ed", "ing")) else word
    root = root[:-1] if root != word and len(root) > 3 and root[-1] == root[-2] else root
    pattern = _pattern(root, f"(?i:{root[-1]}?{_ENDINGS}?)(?![a-z])")
    if word.removesuffix("s") in _KINDS:
        return Term(root, pattern, _KIND_WORTH, need=0)
    need = _LOOSE if root != word and word.endswith(("ed", "ing")) else 1
    if len(word) >= _LONG_WORD:
        # No list of endings leads from `conversion` to `convert`, and a long word is known by its start.
        root = root[: max(_SHORTEST_START, len(root) - 2)]
        pattern = _pattern(root, "") if len(root) >= _SHORTEST_START else pattern
    elif root == word and len(word) >= _SHORTEST_ABBREVIATION:  # as `repro` and `config` are
        pattern = _pattern(root, "")
    return Term(root, pattern, need=need)


def _pattern(text: str, end: str) -> re.Pattern[str]:
    """Match in any case, from the start of a word or of a part of a name, which may follow a JSON escape.

    The first character comes before the look back, so that the search can skip to it.
    """
    first, rest = text[0], r"\s+".join(map(re.escape, re.split(r"\s+", text[1:])))
    forms = re.escape("".join({first, first.lower()[0], first.upper()[0]}))
    if first.isdecimal():
        start = r"(?<!\d.)"
    elif first.isalpha() and not _UNSPACED.match(first):
        start = rf"(?:(?<!{_LETTER}.)|(?<=[a-z][A-Z])|(?<=[A-Z])(?=[a-z])|(?<=\\[nt].))"
    else:
        start = ""
    return re.compile(f"[{forms}]{start}(?i:{rest}){end}")
