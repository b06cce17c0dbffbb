"""Our own errors, in the format that the client expects of its provider."""

from aiohttp import web

from ctxsnip.core.codec import dumps
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.proxy.config import dialect_for


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=dumps(value), status=status, content_type="application/json")


def error_response(request: web.Request, status: int, message: str) -> web.Response:
    # Both providers' SDKs find the message in Anthropic's shape.
    dialect = dialect_for(request.path)[0] or DIALECTS["anthropic"]
    return json_response(dialect.error(status, message), status)
