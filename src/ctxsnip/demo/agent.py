"""The demo's client. Like a coding agent, it knows nothing of ctxsnip but a base URL and an MCP server."""

from contextlib import closing
from http.client import HTTPConnection

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.demo.script import ROUNDS

CONVERSATION = "demo"


class Agent:
    def __init__(self, proxy_url: str) -> None:
        self._address = proxy_url.removeprefix("http://")
        self.history: list[Json] = []
        self._tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("search", "read")] + [
            {"name": f"mcp__ctxsnip__{t['name']}", "description": t["description"], "input_schema": t["inputSchema"]}
            for t in self._mcp("tools/list", {})["tools"]
        ]

    def _post(self, path: str, body: Json) -> Json:
        with closing(HTTPConnection(self._address)) as connection:
            connection.request("POST", path, dumps(body), {"x-ctxsnip-conversation": CONVERSATION})
            reply: Json = loads(connection.getresponse().read())
        return reply

    def _mcp(self, method: str, params: Json) -> Json:
        result: Json = self._post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})["result"]
        return result

    def type(self, text: str) -> None:
        self.history.append({"role": "user", "content": text})

    def ask(self) -> Json:
        """Send the whole history, and add the reply to it."""
        request = {"model": "scripted-model", "max_tokens": 100, "tools": self._tools, "messages": self.history}
        reply = self._post("/v1/messages", request)
        self.history.append({"role": "assistant", "content": reply["content"]})
        return reply

    def run_tool(self) -> str:
        """Run the call in the last reply, and add its result."""
        call = self.history[-1]["content"][-1]
        if call["name"].startswith("mcp__"):
            params = {"name": call["name"].rpartition("_")[2], "arguments": call["input"]}
            output: str = self._mcp("tools/call", params)["content"][0]["text"]
        else:
            output = next(text for name, what, text in ROUNDS if (name, what) == (call["name"], call["input"]["what"]))
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
        self.history.append({"role": "user", "content": [result]})
        return output
