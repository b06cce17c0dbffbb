"""Take the README's picture of Claude Code at work: python -m benchmarks.client_screenshot docs/client.png

It is the real client's screen under `ctxsnip run`. The project and the model are made up, and the figures are
ctxsnip's own.
"""

import argparse
import html
import itertools
import random
import re
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.page_screenshot import NAMES
from tests.clients.machine import CTXSNIP, Machine
from tests.clients.terminal import Terminal, settle_claude
from tests.fakes import Anthropic, call, serve
from tests.page.browser import launch

ROWS, COLUMNS = 27, 104
# Each prompt, how many files the model then reads, and its answer.
TURNS = [
    ("Some customers are charged twice when the payment gateway times out. Find out why", 30, "No cause in orders."),
    ("Check the webhook path too", 30, "The webhooks are idempotent, so they are not the cause."),
    ("And the refund job?", 30, "The refund job never charges. Nothing there explains it."),
    ("It only happens after a timeout. Look at how we retry", 12, "Each retry makes a fresh idempotency key."),
]
# For a sign that few fonts have.
LOOKALIKES = str.maketrans("⏵", "▸")
STYLE = """body { margin: 0; background: #17181c; color: #dcdde2 }
pre { margin: 0; padding: 20px 24px; font: 13.33px/19px "JetBrains Mono", "DejaVu Sans Mono", monospace; float: left }
i { display: inline-block; width: 8px; font-style: normal; vertical-align: top }"""


def script(machine):
    chance, numbers = random.Random(0), itertools.count()
    for _, reads, answer in TURNS:
        for number in itertools.islice(numbers, reads):
            folder, name = chance.sample(NAMES, 2)
            lines = (f"{chance.choice(NAMES)} = await {chance.choice(NAMES)}.load(order.id)" for _ in range(260))
            file = machine.write(machine.project / f"src/{folder}/{name}_{number}.py", "\n".join(lines))
            yield call("Read", file_path=str(file))
        yield answer


def play(root):
    """Return the screen."""
    with serve(fake := Anthropic(keep=1)) as server:
        machine = Machine(root, server.url)
        machine.install("claude")
        machine.env |= {"ANTHROPIC_API_KEY": "dummy-key", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        settle_claude(machine)
        fake.then(*script(machine))
        run = (*CTXSNIP, "run", "--upstream", server.url, "claude")
        with Terminal(machine, *run, rows=ROWS, columns=COLUMNS, COLORTERM="truecolor") as terminal:
            terminal.wait_for("ctxsnip: ")
            for prompt, _, answer in TURNS:
                terminal.enter(prompt)
                terminal.wait_for(re.compile(rf"{re.escape(answer)}.*· done", re.DOTALL))
            terminal.press("/ctxsnip ")
            terminal.wait_for("status | cuts")
            return terminal.screen


def drawn(screen):
    def cell(char):
        colours = {"color": char.fg, "background": char.bg}
        style = "".join(f"{name}:#{value};" for name, value in colours.items() if re.fullmatch("[0-9a-f]{6}", value))
        return f'<i style="{style}{"font-weight:bold" * char.bold}">{html.escape(char.data.translate(LOOKALIKES))}</i>'

    rows = ("".join(cell(screen.buffer[y][x]) for x in range(COLUMNS)) for y in range(ROWS))
    return f"<meta charset=utf-8><style>{STYLE}</style><pre>{'<br>'.join(rows)}</pre>"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    picture = parser.parse_args().picture
    with tempfile.TemporaryDirectory() as root:
        screen = play(Path(root))
    with sync_playwright() as playwright, launch(playwright) as browser:
        page = browser.new_page(device_scale_factor=2)
        page.set_content(drawn(screen))
        page.locator("pre").screenshot(path=picture)


if __name__ == "__main__":
    main()
