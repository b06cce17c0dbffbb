"""Cut the noise out of the middle of a long agent conversation, with no summary."""

from importlib import import_module
from typing import TYPE_CHECKING

# Loaded on first use, so that a command pays only for what it needs.
_HOMES = {
    "conversation.conversation": ["Snipped", "Summarise"],
    "conversation.reader": ["Record"],
    "core.codec": ["Json"],
    "core.entries": ["Boundary", "Change", "Trigger"],
    "core.errors": [
        "CtxsnipError",
        "DamagedLog",
        "NoSuchConversation",
        "NotUnderstood",
        "PastLimit",
        "StoreUnavailable",
    ],
    "core.facts": ["Answer", "Part", "Side"],
    "core.ids": ["short_id"],
    "core.options": ["OptionKeywords", "Options"],
    "dialects.registry": ["DialectName"],
    "session": ["Resumed", "Session", "SessionKeywords"],
    "store.base": ["Conflict", "Listing", "LogGone", "Store"],
    "store.files": ["FileStore"],
    "store.memory": ["MemoryStore"],
    "store.opening": ["StoreSpec"],
    "transcripts.model": ["Transcript"],
    "transcripts.opening": ["Opened", "open_transcript"],
    "transcripts.snipping": ["Written", "export_conversation", "snip_transcript"],
}

if TYPE_CHECKING:
    from ctxsnip.conversation.conversation import Snipped as Snipped
    from ctxsnip.conversation.conversation import Summarise as Summarise
    from ctxsnip.conversation.reader import Record as Record
    from ctxsnip.core.codec import Json as Json
    from ctxsnip.core.entries import Boundary as Boundary
    from ctxsnip.core.entries import Change as Change
    from ctxsnip.core.entries import Trigger as Trigger
    from ctxsnip.core.errors import CtxsnipError as CtxsnipError
    from ctxsnip.core.errors import DamagedLog as DamagedLog
    from ctxsnip.core.errors import NoSuchConversation as NoSuchConversation
    from ctxsnip.core.errors import NotUnderstood as NotUnderstood
    from ctxsnip.core.errors import PastLimit as PastLimit
    from ctxsnip.core.errors import StoreUnavailable as StoreUnavailable
    from ctxsnip.core.facts import Answer as Answer
    from ctxsnip.core.facts import Part as Part
    from ctxsnip.core.facts import Side as Side
    from ctxsnip.core.ids import short_id as short_id
    from ctxsnip.core.options import OptionKeywords as OptionKeywords
    from ctxsnip.core.options import Options as Options
    from ctxsnip.dialects.registry import DialectName as DialectName
    from ctxsnip.session import Resumed as Resumed
    from ctxsnip.session import Session as Session
    from ctxsnip.session import SessionKeywords as SessionKeywords
    from ctxsnip.store.base import Conflict as Conflict
    from ctxsnip.store.base import Listing as Listing
    from ctxsnip.store.base import LogGone as LogGone
    from ctxsnip.store.base import Store as Store
    from ctxsnip.store.files import FileStore as FileStore
    from ctxsnip.store.memory import MemoryStore as MemoryStore
    from ctxsnip.store.opening import StoreSpec as StoreSpec
    from ctxsnip.transcripts.model import Transcript as Transcript
    from ctxsnip.transcripts.opening import Opened as Opened
    from ctxsnip.transcripts.opening import open_transcript as open_transcript
    from ctxsnip.transcripts.snipping import Written as Written
    from ctxsnip.transcripts.snipping import export_conversation as export_conversation
    from ctxsnip.transcripts.snipping import snip_transcript as snip_transcript
else:  # hidden from type checkers, for which it would make any name exist
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"ctxsnip.{home}"), name)
        raise AttributeError(f"module 'ctxsnip' has no attribute {name!r}")
