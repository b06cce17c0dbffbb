"""The `openai` SDK, Chat Completions and Responses: `client = wrap(OpenAI())`, or an async or Azure client."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, Unpack, cast

from ctxsnip.adapters.conversations import Conversations, needing
from ctxsnip.conversation.keywords import Keywords
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.session import Session
from ctxsnip.wire.callers import NAME_HEADER, dialect_at
from ctxsnip.wire.intake import Wire
from ctxsnip.wire.sdk import now

with needing("openai"):
    from openai import AsyncOpenAI, OpenAI

    from ctxsnip.adapters.transport import BlockingTransport, Response, Transport

Client = TypeVar("Client", bound=OpenAI | AsyncOpenAI)


def wrap(client: Client, **settings: Unpack[Keywords]) -> Client:
    """Return a copy of the client that declares the two tools and answers their calls itself."""
    http = _Http(client._client, Conversations("openai", **settings), blocking=isinstance(client, OpenAI))
    return cast(Client, client.copy(http_client=cast(Any, http)))


def session(client: OpenAI | AsyncOpenAI, name: str) -> Session:
    """Return the `Session` of one of a wrapped client's conversations. Raises NoSuchConversation."""
    http: object = client._client
    if not isinstance(http, _Http):
        raise CtxsnipError("`session` needs the client that `wrap` returned.")
    return http.conversations.session(name)


class _Http:
    """The SDK has no middleware. This passes for the client's own HTTP client, whose proxies and pool stay in use."""

    def __init__(self, inner: Any, conversations: Conversations, *, blocking: bool) -> None:
        self._inner: Any = inner._inner if isinstance(inner, _Http) else inner
        self.conversations = conversations
        self._wire, self._blocking = Wire(conversations, own_tools=True, as_billed=True), blocking

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def send(self, request: Any, **options: Any) -> Response | Awaitable[Response]:
        dialect, aside = dialect_at(request.url.path) if request.method == "POST" else (None, False)
        if dialect is None or dialect.name == "anthropic":
            return self._inner.send(request, **options)
        if request.headers.get("authorization", "").startswith("AWS4"):
            self._wire.pool.warn("A request that is already signed for AWS cannot be changed, so nothing is cut.")
            return self._inner.send(request, **options)
        transport = (BlockingTransport if self._blocking else Transport)(
            self._sender(request, options), request.content
        )
        taking = transport.take(self._wire, dialect, request.headers.get(NAME_HEADER), aside=aside)
        return now(taking) if self._blocking else taking

    def _sender(self, request: Any, options: dict[str, Any]) -> Callable[[bytes], Any]:
        headers = [(name, value) for name, value in request.headers.raw if name.lower() != b"content-length"]

        def send(body: bytes) -> Any:
            changed = type(request)("POST", request.url, headers=headers, content=body, extensions=request.extensions)
            return self._inner.send(changed, **options)

        return send
