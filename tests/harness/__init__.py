"""One client for every test: it speaks any dialect to a strict fake, through any door into ctxsnip.

    def test_a_snipped_round_leaves_the_view(client):    # runs in each dialect, through each door
        client.explore("a", "b")
        client.snip("END-a")
        client.ask()
        assert client.visible == "b"

    @dialects(ANTHROPIC, GATEWAY)                        # or only in these
    @doors(Library)
    def test_a_small_window_is_kept_to(start, dialect):
        client = start(dialect.fake(window=20_000), auto=True)

A folder gets the fixtures by importing them from `fixtures.py` in its `conftest.py`. Without them,
`with client_through(Proxied, folder) as client` gives the same client.
"""

from tests.harness.agent import HOUR, PAUSE, Agent, lifetimes_in
from tests.harness.client import Client, client_through
from tests.harness.content import log, noise, system, tag, text, user
from tests.harness.dialect import ANTHROPIC, CHAT, DIALECTS, GATEWAY, READ, RESPONSES, RESPONSES_WITH_BREAKPOINTS
from tests.harness.door import DOORS, Library, McpWithIds, McpWithoutIds, OwnTools, Proxied, Streamed
from tests.harness.fixtures import dialects, doors
from tests.harness.web import mcp, mcp_tools, post, serve_command

__all__ = [
    "ANTHROPIC",
    "CHAT",
    "DIALECTS",
    "DOORS",
    "GATEWAY",
    "HOUR",
    "PAUSE",
    "READ",
    "RESPONSES",
    "RESPONSES_WITH_BREAKPOINTS",
    "Agent",
    "Client",
    "Library",
    "McpWithIds",
    "McpWithoutIds",
    "OwnTools",
    "Proxied",
    "Streamed",
    "client_through",
    "dialects",
    "doors",
    "lifetimes_in",
    "log",
    "mcp",
    "mcp_tools",
    "noise",
    "post",
    "serve_command",
    "system",
    "tag",
    "text",
    "user",
]
