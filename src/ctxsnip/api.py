"""The public API: all that `ctxsnip` returns, raises or takes. Import these names from `ctxsnip` itself."""

from ctxsnip.conversation.announcing import Cut as Cut
from ctxsnip.conversation.choosing import Policy as Policy, Prompt as Prompt, Round as Round
from ctxsnip.conversation.conversation import Summarise as Summarise
from ctxsnip.conversation.outcomes import (
    Outlook as Outlook,
    Pinned as Pinned,
    Snipped as Snipped,
    Taken as Taken,
    Undone as Undone,
)
from ctxsnip.conversation.reader import Record as Record
from ctxsnip.core.codec import Json as Json
from ctxsnip.core.entries import Boundary as Boundary, Change as Change, Pointer as Pointer, Trigger as Trigger
from ctxsnip.core.errors import (
    CtxsnipError as CtxsnipError,
    DamagedLog as DamagedLog,
    NoSuchConversation as NoSuchConversation,
    NotUnderstood as NotUnderstood,
    PastLimit as PastLimit,
    StoreUnavailable as StoreUnavailable,
)
from ctxsnip.core.facts import Answer as Answer, Part as Part, Side as Side
from ctxsnip.core.ids import short_id as short_id
from ctxsnip.core.options import (
    BadSetting as BadSetting,
    Cutting as Cutting,
    ModelOptions as ModelOptions,
    OptionKeywords as OptionKeywords,
    Options as Options,
    ToolKind as ToolKind,
)
from ctxsnip.core.totals import Totals as Totals
from ctxsnip.dialects.registry import DialectName as DialectName
from ctxsnip.session import Resumed as Resumed, Session as Session, SessionKeywords as SessionKeywords
from ctxsnip.settings.reading import read_options as read_options
from ctxsnip.store.base import Conflict as Conflict, Listing as Listing, Log as Log, LogGone as LogGone, Store as Store
from ctxsnip.store.files import FileStore as FileStore
from ctxsnip.store.memory import MemoryStore as MemoryStore
from ctxsnip.store.opening import StoreSpec as StoreSpec
from ctxsnip.transcripts.model import (
    SavedMessage as SavedMessage,
    SavedResponse as SavedResponse,
    Stretch as Stretch,
    Transcript as Transcript,
)
from ctxsnip.transcripts.opening import Opened as Opened, open_transcript as open_transcript
from ctxsnip.transcripts.snipping import (
    Written as Written,
    export_conversation as export_conversation,
    snip_transcript as snip_transcript,
)
