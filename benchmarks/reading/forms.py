"""The files of a reading: the list of its stops, another wording, the readers' answers and the judges' verdicts."""

from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from ctxsnip import CtxsnipError

T = TypeVar("T")
Words = Annotated[str, Meta(min_length=1)]


class Stop(Struct, frozen=True):
    """A request that is read."""

    # Under the corpus folder, and counted from 0.
    path: str
    request: int
    # The name of its folder. A recorded working folder is often only a worktree's.
    project: str
    kind: Literal["cut", "nudge"]
    mid_turn: bool
    tokens: int
    # Of the request's text. Another version of ctxsnip may send another request here.
    digest: str = ""


class Reading(Struct):
    corpus: str
    window: int | None
    stops: dict[str, Stop]


class Wording(Struct, forbid_unknown_fields=True):
    """What is left out stays as ctxsnip words it."""

    snip: Words | None = None
    recall: Words | None = None
    nudge_opening: Words | None = None
    nudge_closing: Words | None = None


class Snip(Struct, forbid_unknown_fields=True, omit_defaults=True):
    start: Words | None = field(default=None, name="from")
    to: Words | None = None
    message_ids: list[Words] = []
    force: bool = False

    def __post_init__(self) -> None:
        if bool(self.start) != bool(self.to) or not (self.start or self.message_ids):
            raise ValueError("A snip needs both `from` and `to`, or `message_ids`; for no snip, write null")


class Recall(Struct, forbid_unknown_fields=True, omit_defaults=True):
    id: Words | None = None
    query: Words | None = None
    page: int = 1

    def __post_init__(self) -> None:
        if not (self.id or self.query):
            raise ValueError("A recall needs an `id` or a `query`")


class Answer(Struct, forbid_unknown_fields=True):
    next: Words
    recalls: list[Recall]
    snip_unprompted: Snip | None
    snip_if_asked: Snip | None
    unclear: list[str]


class Verdict(Struct, forbid_unknown_fields=True):
    verdict: Literal["harmless", "needed a recall", "silent harm"]
    why: Words
    # The rule that would have prevented it, if there is one.
    rule: Words | None


def load(path: Path, form: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=form)
    except OSError as error:
        raise CtxsnipError(f"{path}: {error.strerror}.") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise CtxsnipError(f"{path}: {error}.") from error


def load_all(folder: Path, reading: Reading, form: type[T]) -> dict[str, T]:
    """Return the files that are there, by stop. Raises once, with all that is wrong with them."""
    found, problems = {}, []
    for path in sorted(folder.glob("*.json")):
        try:
            if path.stem not in reading.stops:
                raise CtxsnipError(f"{path}: this reading has no stop {path.stem}.")
            found[path.stem] = load(path, form)
        except CtxsnipError as error:
            problems.append(str(error))
    if problems:
        raise CtxsnipError("\n".join(problems))
    return found


def pretty(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=1).decode()
