"""What a dialect tells the core about a request, a message and a reply. The messages themselves stay opaque."""

from typing import Literal

from msgspec import Struct, field

from ctxsnip.core.codec import Json

Side = Literal["user", "assistant", "system"]
Lifetime = Literal["5m", "1h"]
# A user message that is all a tool's output: the "answer" to what the reply before it asked for in words, with which it
# makes a round, or a "report" that stands alone.
PlainOutput = Literal["", "answer", "report"]

BYTES_PER_TOKEN = 3
LOWEST_SCALE, HIGHEST_SCALE = 0.5, 2.0
# What a provider's own framing adds to a call or a result.
FRAME_TOKENS = 20
# Why a message that its dialect could not read is fixed.
UNREAD = "ctxsnip cannot read it"
# In place of a call id: what tools wrote in a user or system message, outside any result.
OUTPUT = "(output)"
# Beside OUTPUT in a cut: all of the message is output. The cut says so itself, and so outlasts a change of settings.
WHOLE = "(whole)"
# In place of a call id: a file's lines, in the client's notes that the file has changed.
CHANGED_LINES = "(changed lines)"
# What a dialect may raise on a message or a field that is not in its format.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
# Providers bill images and PDFs by picture and by page, not by the length of their base64.
IMAGE_TOKENS = 1600
_PAGE_TOKENS = 2300
_PAGE_BASE64 = 80_000
_MOST_PAGES = 100


def estimate_tokens(text: str) -> int:
    """A first guess from the size. Reported usage corrects it later."""
    size = len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
    return -(-size // BYTES_PER_TOKEN)


def token_scale(reported: float, estimated: float) -> float:
    """Return real tokens for each estimated one. A report far from the estimate measures something else."""
    return min(HIGHEST_SCALE, max(LOWEST_SCALE, reported / estimated)) if reported and estimated else 1.0


class Call(Struct, frozen=True, gc=False):
    id: str
    name: str
    # "next": the very next message must answer. "late": a later one may. "server": the provider answers, and until
    # it has, user messages hold results only.
    answered: Literal["next", "late", "server"] = "next"
    # The dialect's own word for it, where the form of its result depends on that.
    kind: str = ""
    # Code on the provider's side made it, and gets the result.
    for_code: bool = False
    # It puts a question to a person, so its result is their answer.
    asks_person: bool = False


class Result(Struct, frozen=True, gc=False):
    call_id: str
    tokens: int = 0
    failed: bool = False
    # More results for the same call are to come.
    running: bool = False
    # The part that is instructions, which no cut may take, and the part that a person wrote.
    instruction_tokens: int = 0
    typed_tokens: int = 0
    takes_text: bool = True


class ChangedLines(Struct, frozen=True, gc=False):
    path: str
    text: str


class Facts(Struct, frozen=True, gc=False):
    """One message, described."""

    side: Side
    # Of the content, less breakpoints, thinking, and string-versus-block form.
    digest: str
    # Less any thinking that can be stripped.
    tokens: int
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    # It holds results and nothing else, so nothing of it outlives its round.
    only_results: bool = False
    # It holds something that a person wrote or attached.
    typed: bool = False
    # What tools wrote in it outside any result. It is cleared as a result is, under the id OUTPUT.
    output: Result | None = None
    # The tokens of its CHANGED_LINES, which are cleared under that id.
    changed_lines: int = 0
    # Only the messages around it, or the user's settings, tell that it is output. See `dialects/text_agents.py`.
    plain_output: PlainOutput = ""
    # The client's own, which it may move, rewrite or drop in the next request. What follows is known without it.
    fleeting: bool = False
    # Where only its end is fleeting: its JSON without that. This is what it is known by, and what is logged.
    lasting: bytes = b""
    # It holds no result and nothing typed, but output or passing reminders, which go with the calls before it.
    trails: bool = False
    # It is a system message that applies only until a user message follows.
    expires: bool = False
    # Why no cut may take it, in words for the model; empty if one may.
    fixed: str = ""
    # Names the signed thinking in it, where signatures bind the earlier content.
    thinking: str = ""
    thinking_tokens: int = 0
    # It holds reasoning and nothing else.
    silent: bool = False
    # It is the summary that a client's own compaction left.
    summary: bool = False
    # The lifetimes of the client's breakpoints in it.
    breakpoints: tuple[Lifetime, ...] = ()
    # The names of tools that it declares.
    tools: tuple[str, ...] = ()
    # How it points at content that only the server holds.
    server_state: str = ""

    @property
    def all_thinking(self) -> int:
        """The estimated tokens of its thinking, whether or not that can be stripped."""
        return self.thinking_tokens + (self.tokens if self.silent else 0)


class Head(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Everything in a request but its messages, described."""

    model: str = ""
    # Of the system prompt and the tools, as a thinking signature binds them.
    digest: str = ""
    tokens: int = 0
    # The declared names that may be ours, and what those definitions weigh.
    tools: tuple[str, ...] = ()
    own_tokens: int = 0
    has_tools: bool = False
    # Each tool that the prompt holds, under the name that a call to it has, with its estimated tokens.
    declared: tuple[tuple[str, int], ...] = ()
    # ctxsnip itself added them, so the head is not the one that the client wrote.
    added_tools: bool = False
    max_output: int = 0
    # The client asked for the window of a million tokens.
    long_window: bool = False
    # The window that the server says it has, if it was asked.
    window: int = 0
    # The open tool loop must keep its thinking, so cuts wait for the turn's end.
    manual_thinking: bool = False
    # The lifetimes of the client's breakpoints on tools and system prompt, and of its automatic one at the end.
    breakpoints: tuple[Lifetime, ...] = field(default=(), name="marks")
    tail_breakpoint: Lifetime | None = field(default=None, name="tailMark")
    # The seconds for which it asks OpenAI to keep the cache, if it does.
    cache_seconds: int = 0
    # The field by which the request leans on history that only the server holds.
    server_state: str = ""
    # It only starts such state, and so still holds the whole history.
    holds_all: bool = False
    # It must repeat the request before it exactly.
    repeats: bool = False


class Part(Struct, frozen=True):
    """A piece of a message's content, for people, for recall, and for judging what is stale."""

    kind: Literal["text", "instructions", "thinking", "call", "result", "media", "other"]
    # For a call, its arguments as JSON or as free text; for media, the base64 data.
    text: str
    # For a call, the tool; for media, the media type.
    name: str = ""
    call_id: str = ""
    arguments: Json | None = None
    failed: bool = False


class Answer(Struct, frozen=True):
    """What one of our tools returns."""

    text: str
    media: tuple[Part, ...] = ()
    # The messages that it recalls.
    uuids: tuple[str, ...] = ()
    failed: bool = False

    @property
    def parts(self) -> list[Part]:
        return [Part("text", self.text), *self.media]


class Usage(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Tokens as the provider reported them. `fresh` were neither read from the cache nor written to it."""

    fresh: int = 0
    read: int = 0
    written: int = 0
    # The share of `written` that has the one-hour lifetime, where the provider says.
    written_hour: int | None = None
    output: int = 0

    @property
    def prompt(self) -> int:
        return self.fresh + self.read + self.written

    @property
    def lifetime(self) -> Lifetime | None:
        """That of all its writes, where the provider says that they had one and the same."""
        if not self.written or self.written_hour not in (0, self.written):
            return None
        return "1h" if self.written_hour else "5m"


class Reply(Struct, frozen=True):
    """A model's response, as the messages that a client would send back."""

    messages: list[Json]
    usage: Usage | None = None


def document_tokens(base64_length: int) -> int:
    """Guess the pages from the size. Reported usage corrects the total on the next request."""
    return _PAGE_TOKENS * min(_MOST_PAGES, 1 + base64_length // _PAGE_BASE64)
