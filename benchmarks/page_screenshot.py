"""Take the README's picture of the page: python -m benchmarks.page_screenshot docs/page.png

The conversations are made up, and played against the fake provider. The cuts and figures are ctxsnip's own.
"""

import argparse
import os
import random
import tempfile
import time
import uuid
from pathlib import Path

from playwright.sync_api import sync_playwright

from ctxsnip import Session
from tests.fakes import Anthropic, call
from tests.page.browser import launch, ui_command

TOOLS = [
    {"name": name, "description": f"{name} things. " * 300, "input_schema": {"type": "object"}}
    for name in ("Read", "Grep", "Bash", "Edit")
]
NAMES = ["orders", "ledger", "refunds", "gateway", "retry", "webhooks", "invoices", "cart", "tax", "outbox", "events"]
OTHERS = [
    ("docs-site", "claude", "Move the guides to the new navigation and fix the broken links", 70, 3 * 86400),
    ("mobile-app", "opencode", "Why does the feed flicker after a pull to refresh?", 12, 86400),
    ("ingest", "codex", "The nightly import takes four hours now. Profile it and find out why", 110, 5 * 3600),
    ("support-bot", "library", "My order arrived damaged and I would like a replacement", 6, 2 * 3600),
    ("storefront", "claude", "Upgrade the build to the new bundler without changing any URLs", 85, 40 * 60),
]


class Agent:
    def __init__(self, store, project, client, start):
        self.now, self.random, self.history = start, random.Random(project), []
        name = str(uuid.UUID(int=self.random.getrandbits(128), version=4))
        self.session = Session(name, store=store, client=client, project=f"~/src/{project}", clock=lambda: self.now)
        self.fake = Anthropic(clock=lambda: self.now, keep=1)

    def type(self, text):
        self.now += 90
        self.history.append({"role": "user", "content": [{"type": "text", "text": text}]})

    def turn(self, *parts, result=None):
        self.now += 14
        body = {"model": "claude-opus-4-5", "max_tokens": 4000, "system": "You are a coding agent. " * 500}
        request = self.session.prepare(body, tools=TOOLS, messages=self.history, cache_control={"type": "ephemeral"})
        reply = self.fake.then(list(parts)).respond(request)
        self.session.observe(reply)
        self.history.append({"role": "assistant", "content": reply["content"]})
        for block in reply["content"]:
            if block["type"] == "tool_use":
                answer = {"type": "tool_result", "tool_use_id": block["id"], "content": result}
                self.history.append({"role": "user", "content": [answer if result else self.session.execute(block)]})

    def source(self, lines):
        pick = self.random.choice
        return "\n".join(f"{at:4}  {pick(NAMES)} = await {pick(NAMES)}.load(order.id)" for at in range(1, lines + 1))

    def wander(self, rounds):
        for _ in range(rounds):
            folder, name = self.random.sample(NAMES, 2)
            looks = [call("Read", file_path=f"src/{folder}/{name}.py")] * 3 + [
                call("Grep", pattern=f"{name}_id", path=f"src/{folder}"),
                call("Bash", command=f"pytest tests/{folder} -k {name} -q"),
            ]
            self.turn(self.random.choice(looks), result=self.source(self.random.randint(20, 150)))

    def finish(self):
        os.utime(self.session.location, (self.now, self.now))


def play(store):
    for project, client, prompt, rounds, ago in OTHERS:
        agent = Agent(store, project, client, time.time() - ago - rounds * 14 - 200)
        agent.type(prompt)
        agent.wander(rounds)
        agent.turn("Done.")
        agent.finish()

    agent = Agent(store, "checkout", "claude", time.time() - 2600)
    for prompt in (
        "Some customers are charged twice when the payment gateway times out. Find out why",
        "Check the webhook path too",
        "And the refund job?",
    ):
        agent.type(prompt)
        agent.wander(40)
        agent.turn("Nothing there explains it yet.")
    agent.type("It only happens after a timeout. Look at how we retry.")
    agent.wander(7)
    agent.turn(call("Read", file_path="src/gateway/retry.py"), result=agent.source(64))
    ids = [record.id for record in agent.session.records()]
    agent.turn(
        "Found it. Each retry makes a fresh idempotency key, so the gateway sees a second, unrelated charge. "
        "The earlier searches led nowhere, so I am dropping them.",
        call("snip", from_=ids[-15], to=ids[-3], force=True),
    )
    agent.session.pin(ids[-1])
    agent.turn(call("Edit", file_path="src/gateway/retry.py", old="uuid4()", new="order.payment_key"), result="Edited.")
    agent.turn("The key now belongs to the order, so a retry repeats the same charge instead of making a new one.")
    agent.finish()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--dark", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as store, sync_playwright() as playwright:
        play(store)
        with ui_command("--store", store) as url, launch(playwright) as browser:
            page = browser.new_page(
                viewport={"width": 1440, "height": 860},
                device_scale_factor=1.5,
                color_scheme="dark" if given.dark else "light",
            )
            page.goto(url)
            page.locator("#largest li").first.wait_for()
            page.locator(".round", has_text="Edit").last.hover(position={"x": 300, "y": 16})
            page.screenshot(path=given.picture)


if __name__ == "__main__":
    main()
