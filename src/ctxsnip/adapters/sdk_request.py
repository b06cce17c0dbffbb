"""A provider SDK's request, treated as the proxy treats one whose client has no MCP."""

from ctxsnip.adapters.conversations import Conversations
from ctxsnip.adapters.lines import Line, Response, with_body
from ctxsnip.core.errors import NotUnderstood, StoreUnavailable
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.callers import Caller
from ctxsnip.proxy.exchange import Exchange
from ctxsnip.proxy.passage import Passage

NAME_HEADER = "x-ctxsnip-conversation"
# Inside a JSON string the quotes would be escaped, so these match keys only.
_SIGNS_OF_TOOLS = (b'"tools":', b'"tool_use_id":', b'"tool_call_id":', b'"call_id":')


async def take(
    conversations: Conversations, line: Line, dialect: Dialect, name: str | None, *, aside: bool
) -> Response:
    """A client also makes one-off calls. With no tools and no name, a request is none of our business."""
    data = line.data

    def begin() -> Exchange | None:
        caller = Caller(conversation=name or "")
        try:
            exchange = Exchange(conversations.hub, dialect, caller, data, aside=aside, own_tools=True)
            return exchange if exchange.begin() else None
        except NotUnderstood:
            return None
        except StoreUnavailable:  # other machines may have made cuts that we cannot read
            raise
        except Exception as error:
            conversations.gave_up(error)
            return None

    wanted = name or any(sign in data for sign in _SIGNS_OF_TOOLS)
    # The response to a background request is fetched later, past us, and would show calls to our tools.
    wanted = wanted and not (dialect.name == "responses" and b'"background":true' in data)
    if not (wanted and (exchange := await line.work(begin))):
        return await line.send(None)
    response, body = await Passage(exchange, line).take()
    if body is None:
        return response
    if isinstance(body, bytes):
        return with_body(response, body) if exchange.has_hidden else response
    return line.streamed(response, body)
