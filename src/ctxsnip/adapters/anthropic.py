"""The `anthropic` SDK: `Anthropic(middleware=[Ctxsnip()])`, and its async, Bedrock and Vertex clients alike."""

from copy import copy
from typing import Any, Unpack

from ctxsnip.adapters.conversations import SUMMARY_PROMPT, Adapter, Conversations, needing
from ctxsnip.conversation.conversation import Summarise
from ctxsnip.conversation.keywords import Keywords
from ctxsnip.core.codec import dumps, loads
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.wire.callers import NAME_HEADER
from ctxsnip.wire.intake import Wire
from ctxsnip.wire.sdk import now

with needing("anthropic"):
    import httpx2
    from anthropic import (
        APIRequest,
        APIResponse,
        AsyncAPIResponse,
        AsyncCallNext,
        BadRequestError,
        CallNext,
        Middleware,
    )

    from ctxsnip.adapters.transport import BlockingTransport, Response, Transport

_DIALECT = dialect_named("anthropic")


class Ctxsnip(Adapter, Middleware):
    """Declares the two tools and answers their calls itself, so the caller's loop never meets them."""

    def __init__(self, **settings: Unpack[Keywords]) -> None:
        self._conversations = Conversations("anthropic", **settings)
        self._wire = Wire(self._conversations, own_tools=True, as_billed=True)

    def handle(self, request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        if (data := _body(request)) is None:
            return call_next(request)
        answers: list[APIResponse[Any]] = []

        def send(body: bytes) -> Response:
            answers.append(call_next(request if body is data else _changed(request, body)))
            return answers[-1].http_response

        response = now(self._take(request, BlockingTransport(send, data)))
        answers[-1].http_response = response
        return answers[-1]

    async def handle_async(self, request: APIRequest, call_next: AsyncCallNext) -> AsyncAPIResponse[Any]:
        if (data := _body(request)) is None:
            return await call_next(request)
        answers: list[AsyncAPIResponse[Any]] = []

        async def send(body: bytes) -> Response:
            answers.append(await call_next(request if body is data else _changed(request, body)))
            return answers[-1].http_response

        response = await self._take(request, Transport(send, data))
        answers[-1].http_response = response
        return answers[-1]

    async def _take(self, request: APIRequest, transport: Transport) -> Response:
        if "BetaToolRunner" in _header(request, "x-stainless-helper") and not self._conversations.options.shadow:
            _decline_thread(request)
        name, aside = _header(request, NAME_HEADER), request.path != _DIALECT.path
        return await transport.take(self._wire, _DIALECT, name, aside=aside)


def _header(request: APIRequest, name: str) -> str:
    return next((value for key, value in request.headers.items() if key.lower() == name and isinstance(value, str)), "")


def _decline_thread(request: APIRequest) -> None:
    """Unasked, the tool runner leaves the history with the provider. Told that it cannot, it sends all of it."""
    if isinstance(request.json, dict) and request.json.get("thread") == {"type": "create"}:
        text = "ctxsnip cannot cut a history that the provider holds. Use `client.beta.messages.tool_runner`."
        body = _DIALECT.error(400, text)
        body["error"]["details"] = {"error_code": "thread_unsupported_request"}
        response = httpx2.Response(400, json=body, request=httpx2.Request("POST", request.url))
        raise BadRequestError(text, response=response, body=body)


def _body(request: APIRequest) -> bytes | None:
    """Return None for a request that holds no history."""
    try:
        return dumps(request.json) if request.path in (_DIALECT.path, *_DIALECT.aside_paths) else None
    except TypeError:  # the SDK knows how to write it, or says what is wrong
        return None


def _changed(request: APIRequest, body: bytes) -> APIRequest:
    """`request.copy` would first make a deep copy of the whole history, only to replace it."""
    light = copy(request)
    light.options = request.options.model_copy(update={"json_data": None})
    return light.copy(body=loads(body))


def summariser(client: Any, model: str, *, max_tokens: int = 8000) -> Summarise:
    """Return a `summarise` that asks this model. It is called in a thread, so the client must not be an async one."""
    if hasattr(client, "__aenter__"):
        raise CtxsnipError("`summariser` needs a client that is not async, such as anthropic.Anthropic().")

    def summarise(text: str) -> str:
        asked = [{"role": "user", "content": text}]
        with client.messages.stream(
            model=model, max_tokens=max_tokens, system=SUMMARY_PROMPT, messages=asked
        ) as stream:
            reply = stream.get_final_message()
        # Half a summary would pass for a whole one.
        if reply.stop_reason != "end_turn":
            raise CtxsnipError(f"The summary ended with {reply.stop_reason}.")
        return "".join(block.text for block in reply.content if block.type == "text")

    return summarise
