"""The least that an aiohttp proxy can do: read a request, send it on, and relay the reply."""

import sys
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web

_CLIENT = web.AppKey("client", aiohttp.ClientSession)


async def _client(application: web.Application) -> AsyncIterator[None]:
    async with aiohttp.ClientSession(sys.argv[2], connector=aiohttp.TCPConnector(limit=0)) as application[_CLIENT]:
        yield


async def _relay(request: web.Request) -> web.StreamResponse:
    headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
    async with request.app[_CLIENT].post(request.path_qs, data=await request.read(), headers=headers) as response:
        answer = web.StreamResponse(status=response.status, headers={"content-type": response.content_type})
        await answer.prepare(request)
        async for chunk in response.content.iter_any():
            await answer.write(chunk)
        return answer


if __name__ == "__main__":
    application = web.Application(client_max_size=1 << 30)
    application.cleanup_ctx.append(_client)
    application.router.add_post("/{path:.*}", _relay)
    web.run_app(application, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
