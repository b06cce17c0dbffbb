"""The two tools at a stateless MCP endpoint: plain JSON-RPC over POST."""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from ctxsnip.conversation.failures import failed_call
from ctxsnip.conversation.pool import Pool
from ctxsnip.core.codec import Json, loads
from ctxsnip.core.errors import PastLimit
from ctxsnip.core.facts import Part
from ctxsnip.core.tools import TOOLS
from ctxsnip.proxy.relay import json_response, read_body, waiting_for_store

# The current version has no handshake: each request names it. The older ones are agreed on in `initialize`.
_CURRENT = "2026-07-28"
_OLDER = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_VERSIONS = (_CURRENT, *_OLDER)
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_SERVER = {"name": "ctxsnip", "version": "1"}
_CAPABILITIES: Json = {"tools": {}}
# Another release of ctxsnip may be at this address next time.
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_NO_METHOD = -32601
_MOST_BYTES = 4 << 20
# Where Claude Code and Codex put the id of the model's call.
_CALL_IDS = ("claudecode/toolUseId", "callId")
_LISTED = [
    {
        "name": tool["name"],
        "description": tool["description"],
        "inputSchema": tool["input_schema"],
        # Neither changes anything outside the conversation, so clients need not ask the user first.
        "annotations": {"readOnlyHint": True, "openWorldHint": False},
        "_meta": {"anthropic/alwaysLoad": True},
    }
    for tool in TOOLS
]


class _Refused(Exception):
    def __init__(self, code: int, message: str, **more: Json) -> None:
        self.error = {"code": code, "message": message, **more}


async def handle(request: web.Request, pool: Pool) -> web.StreamResponse:
    if request.method != "POST":
        return web.Response(status=405, headers={"allow": "POST"})
    try:
        message = loads(await read_body(request, _MOST_BYTES))
    except (ValueError, RecursionError, PastLimit):
        return json_response(_failure(None, _Refused(-32700, "The body is not JSON of a size that we take.")), 400)
    batch = isinstance(message, list)
    messages = message if batch else [message]
    replies = [reply for each in messages if (reply := await _reply(each, request.headers, pool))]
    if not replies:
        return web.Response(status=202)
    if batch:
        return json_response(replies)
    # The current version also reports an error in the status.
    if "error" in replies[0] and _VERSION_KEY in _object(_object(message, "params"), "_meta"):
        return json_response(replies[0], 404 if replies[0]["error"]["code"] == _NO_METHOD else 400)
    return json_response(replies[0])


def _object(holder: Any, name: str) -> Json:
    value = holder.get(name) if isinstance(holder, dict) else None
    return value if isinstance(value, dict) else {}


def _failure(request_id: Any, refused: _Refused) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": refused.error}


async def _reply(message: Any, headers: Mapping[str, str], pool: Pool) -> Json | None:
    if not isinstance(message, dict):
        return _failure(None, _Refused(-32600, "A request must be an object."))
    if "id" not in message or "method" not in message:
        return None
    method, params = message["method"], _object(message, "params")
    try:
        current = _is_current(method, params, headers)
        result = await _result(method, params, pool)
    except _Refused as refused:
        return _failure(message["id"], refused)
    if current:
        result |= {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": _SERVER}}
        result |= _NOT_CACHED if method in ("server/discover", "tools/list") else {}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def _is_current(method: Any, params: Json, headers: Mapping[str, str]) -> bool:
    """Say whether a request is in the current version. One that names its version is checked."""
    if (version := _object(params, "_meta").get(_VERSION_KEY)) is None:
        return bool(method == "server/discover")
    # A gateway may have admitted the request by these headers.
    for name, value in (("mcp-protocol-version", version), ("mcp-method", method), ("mcp-name", params.get("name"))):
        if value is not None and headers.get(name, value) != value:
            raise _Refused(-32020, f"The {name} header does not match the body.")
    if version not in _VERSIONS:
        raise _Refused(-32022, "Unsupported protocol version", data={"supported": _VERSIONS, "requested": version})
    return bool(version == _CURRENT or method == "server/discover")


async def _result(method: Any, params: Json, pool: Pool) -> Json:
    match method:
        case "server/discover":
            return {"supportedVersions": _VERSIONS, "capabilities": _CAPABILITIES}
        case "initialize":
            asked = params.get("protocolVersion")
            version = asked if asked in _OLDER else _OLDER[0]
            return {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _SERVER}
        case "ping":
            return {}
        case "tools/list":
            return {"tools": _LISTED}
        case "tools/call":
            return await _call(params, pool)
    raise _Refused(_NO_METHOD, "Method not found")


async def _call(params: Json, pool: Pool) -> Json:
    if (tool := params.get("name")) not in ("snip", "recall"):
        raise _Refused(-32602, "The tools are snip and recall.")
    meta = _object(params, "_meta")
    call_id = next((meta[name] for name in _CALL_IDS if isinstance(meta.get(name), str)), None)
    try:
        answer = await waiting_for_store(
            lambda: asyncio.to_thread(pool.answer, tool, params.get("arguments") or {}, call_id)
        )
    except Exception as error:
        answer = failed_call(tool, error, pool.warn)
    return {"content": [_content(part) for part in answer.parts], "isError": answer.failed}


def _content(part: Part) -> Json:
    if part.kind != "media":
        return {"type": "text", "text": part.text}
    if part.name.startswith("image/"):
        return {"type": "image", "data": part.text, "mimeType": part.name}
    return {"type": "resource", "resource": {"uri": "ctxsnip:recalled", "mimeType": part.name, "blob": part.text}}
