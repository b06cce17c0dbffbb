"""What every reader gives: the messages that a client sent and received, and the lines that they came from."""

from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from ctxsnip.core.codec import Json
from ctxsnip.dialects.registry import DialectName

Format = Literal["claude-code", "codex", "body"]


class SavedResponse(Struct, gc=False):
    """One answer of a model. Messages that were part of the same answer share the object."""

    at: float | None
    model: str
    usage: Json | None  # in the provider's own shape


class SavedMessage(Struct, gc=False):
    """One entry of a request's history, in the transcript's dialect."""

    uuid: str
    payload: Json
    lines: list[int]  # with the rows beside it that no model sees; 0 stands for no row
    at: float | None = None
    response: SavedResponse | None = None
    whole: bool = True  # False where its rows also hold something that cannot be sent


class Stretch(Struct):
    """The history between two of the client's own compactions."""

    messages: list[SavedMessage] = field(default_factory=list)
    opening: list[int] = field(default_factory=list)  # lines of unseen rows before the first message
    snipped: set[str] = field(default_factory=set)  # uuids of messages that a snip boundary has removed

    def requests(self) -> Iterator[tuple[list[SavedMessage], list[SavedMessage], SavedResponse]]:
        """Yield, for each request, what the client added, the reply, and the record of that reply."""
        sent: list[SavedMessage] = []
        reply: list[SavedMessage] = []
        response = None
        for message in self.messages:
            if response and message.response is not response:
                yield sent, reply, response
                sent, reply = [], []
            response = message.response
            (reply if response else sent).append(message)
        if response:
            yield sent, reply, response


class Exported(Struct, gc=False):
    """What a new file holds in the place of one message."""

    source: SavedMessage | None  # None for a notice, and for whatever else no file has held
    payload: Json | None  # None where the source is removed


class Transcript(Struct, kw_only=True):
    """The live branch of a saved conversation. Branches that a rewind left behind are not in it."""

    path: Path
    format: Format
    dialect: DialectName
    stretches: list[Stretch]
    session_id: str = ""
    cwd: str = ""
    subagent: bool = False
    complete: bool = True  # False where it goes on from a file that was not found
    head: Json = field(default_factory=dict)  # the request's other fields (system prompt, tools), where saved
    problems: list[str] = field(default_factory=list)  # damage that was read past, each naming its line

    @property
    def model(self) -> str:
        """The model that answered last, or "" if none did."""
        newest_first = (m for stretch in reversed(self.stretches) for m in reversed(stretch.messages))
        return next((m.response.model for m in newest_first if m.response), "")


def seconds(timestamp: object) -> float | None:
    try:
        moment = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else None
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


def place_uuid(session_id: str, place: int) -> str:
    """A uuid for a message that has none. It stays the same while the file grows."""
    digits = blake2b(f"{session_id!a} {place}".encode(), digest_size=16).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
