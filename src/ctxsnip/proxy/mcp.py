"""The two tools at a stateless MCP endpoint: plain JSON-RPC over POST."""

import asyncio
from typing import Any

from aiohttp import web

from ctxsnip.conversation.failures import failed_call
from ctxsnip.conversation.pool import Pool
from ctxsnip.core.codec import Json, loads
from ctxsnip.core.errors import PastLimit
from ctxsnip.core.facts import Part
from ctxsnip.core.tools import TOOLS
from ctxsnip.proxy.relay import json_response, read_body, waiting_for_store

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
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
    def __init__(self, code: int, message: str) -> None:
        self.error = {"code": code, "message": message}


async def handle(request: web.Request, pool: Pool) -> web.StreamResponse:
    if request.method != "POST":
        return web.Response(status=405, headers={"allow": "POST"})
    try:
        message = loads(await read_body(request, _MOST_BYTES))
    except (ValueError, RecursionError, PastLimit):
        return json_response(_failure(None, _Refused(-32700, "The body is not JSON of a size that we take.")), 400)
    batch = isinstance(message, list)
    replies = [reply for each in (message if batch else [message]) if (reply := await _reply(each, pool))]
    return json_response(replies if batch else replies[0]) if replies else web.Response(status=202)


def _failure(request_id: Any, refused: _Refused) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": refused.error}


async def _reply(message: Any, pool: Pool) -> Json | None:
    if not isinstance(message, dict):
        return _failure(None, _Refused(-32600, "A request must be an object."))
    if "id" not in message or "method" not in message:
        return None
    params = message.get("params")
    try:
        result = await _result(message["method"], params if isinstance(params, dict) else {}, pool)
    except _Refused as refused:
        return _failure(message["id"], refused)
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


async def _result(method: Any, params: Json, pool: Pool) -> Json:
    match method:
        case "initialize":
            asked = params.get("protocolVersion")
            return {
                "protocolVersion": asked if asked in _VERSIONS else _VERSIONS[0],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "ctxsnip", "version": "1"},
            }
        case "ping":
            return {}
        case "tools/list":
            return {"tools": _LISTED}
        case "tools/call":
            return await _call(params, pool)
    raise _Refused(-32601, "Method not found")


async def _call(params: Json, pool: Pool) -> Json:
    if (tool := params.get("name")) not in ("snip", "recall"):
        raise _Refused(-32602, "The tools are snip and recall.")
    meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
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
