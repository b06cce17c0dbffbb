"""Play the demo through a real proxy, and show each stage."""

import tempfile
import textwrap

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ctxsnip.core.codec import Json, dumps
from ctxsnip.core.options import Options
from ctxsnip.demo.agent import CONVERSATION, Agent
from ctxsnip.demo.script import FOLLOW_UP, PROMPT, ROUNDS, ScriptedModel, serving
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from ctxsnip.session import Session

_FIRST_TEN = 10


def play(console: Console) -> None:
    console.print("A [bold]scripted model[/] (no key, no network) debugs a service through the real proxy.")
    model = ScriptedModel()
    with tempfile.TemporaryDirectory() as logs, serving(model) as upstream:
        with running(ProxyConfig(upstream=upstream, store=logs, options=Options(auto=False))) as proxy:
            agent = Agent(proxy.url)
            agent.type(PROMPT)
            for _ in ROUNDS:
                agent.ask()
                agent.run_tool()
            before = agent.ask()["usage"]["input_tokens"]
            answer = agent.run_tool()
            after = agent.ask()["usage"]["input_tokens"]
            uncut, cut = model.requests[-2:]
            agent.type(FOLLOW_UP)
            agent.ask()
            recalled = agent.run_tool()
        # The proxy is gone: all that follows comes from its log.
        session = Session.resume(CONVERSATION, store=logs)
        names = {record.uuid: f"U{number}" for number, record in enumerate(session.records())}

        _heading(console, "The model finds the cause, and snips its dead ends")
        console.print(Text(answer))
        _heading(console, "Two views of one history")
        console.print(_views(session, names))
        _heading(console, "What the provider was sent")
        console.print(f"before the snip: {len(uncut['messages'])} messages, {before:,} tokens")
        console.print(f"after the snip:  {len(cut['messages'])} messages, {after:,} tokens (with the snip's own two)")
        _heading(console, "The boundary, one line in the log")
        line = next(entry for entry in session.log() if entry.get("subtype") == "snip_boundary")
        console.print(Text(dumps(line).decode(), "dim"))
        _heading(console, f'Asked "{FOLLOW_UP}", the model calls recall')
        console.print(Text("\n".join([*recalled.splitlines()[:6], f"… {len(recalled):,} characters in all"])))
        _heading(console, "Resumed from the log")
        console.print(f"{session.resumed.removed} removed, {session.resumed.relinked} relinked")
        for record in session.records():
            if record.relinked:
                console.print(f"{names[record.uuid]}'s parent is now {names[record.parent_uuid or '']}")


def _heading(console: Console, text: str) -> None:
    console.print(Text(f"\n{text}", "bold cyan"))


def _views(session: Session, names: dict[str, str]) -> Table:
    table = Table("", "id", "People see", "tokens", "The model sees", box=None, pad_edge=False)
    for record, message in list(zip(session.records(), session.history(), strict=True))[:_FIRST_TEN]:
        table.add_row(
            names[record.uuid],
            record.id if record.side == "user" else "",
            Text(_gist(message)),
            f"{record.tokens:,}",
            "snipped" if record.removed_by else "yes",
            style="dim" if record.removed_by else "",
        )
    return table


def _gist(message: Json) -> str:
    part = DIALECTS["anthropic"].parts(message)[0]
    text = f"{part.name} {' '.join((part.arguments or {}).values())}" if part.kind == "call" else part.text
    return textwrap.shorten(f"{'result' if part.kind == 'result' else message['role']}: {text}", 42, placeholder="…")
