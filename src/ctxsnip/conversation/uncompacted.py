"""The history that a client would have had, if ctxsnip had kept it from compacting."""

from collections.abc import Sequence

from ctxsnip.core.codec import Payload, as_value, like
from ctxsnip.core.cost import Model
from ctxsnip.dialects.base import Dialect

# Past this share of the size at which the client compacts, a compaction is for lack of room, whoever asks for it.
_NEARLY_FULL = 0.8
_GO_ON = "Go on."


def for_lack_of_room(size: int, model: Model, *, by_itself: bool) -> bool:
    """Whether cuts could have prevented a compaction. One that a person wants for its own sake would have stayed."""
    return by_itself or size > _NEARLY_FULL * model.compacts_at


class Uncompacted:
    def __init__(self, dialect: Dialect, earlier: Sequence[Payload] = (), opening: Sequence[Payload] = ()) -> None:
        """`earlier` is the whole history before a compaction, and `opening` the first request after it."""
        self._opening = len(opening)
        self._earlier = [like(each, dialect.without_breakpoints(as_value(each))) for each in earlier]
        known = {dialect.describe(as_value(each)).digest for each in earlier}
        new = [
            like(each, dialect.without_breakpoints(value))
            for each, value in zip(opening, map(as_value, opening), strict=True)
            if not ((facts := dialect.describe(value)).summary or facts.side == "system" or facts.digest in known)
        ]
        self._earlier += new or [like(each, dialect.note(_GO_ON)) for each in opening[:1]]

    def history(self, messages: Sequence[Payload]) -> Sequence[Payload]:
        return [*self._earlier, *messages[self._opening :]] if self._earlier else messages
