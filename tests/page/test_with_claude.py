"""What is clicked on the page reaches the next request of the real Claude Code, whose thinking is signed."""

import json

from playwright.sync_api import expect

from tests.clients.conftest import claude, machine  # noqa: F401
from tests.fakes import Anthropic, call, serve, think
from tests.harness import noise
from tests.page.browser import round, ui_command, visit


def test_a_snip_an_undo_and_a_pin_each_reach_the_next_request(claude, browser):  # noqa: F811
    names = ("one", "two", "three")
    reads = [[think(noise(name, 4500)), call("Read", file_path=str(claude.project / f"{name}.txt"))] for name in names]
    fake = Anthropic([*reads, "Read them."])

    def click(button, verb):
        button.click()
        page.get_by_role("dialog").get_by_role("button", name=verb).click()

    def next_request():
        """Return the files and the thinking that the provider gets."""
        fake.then([think(noise(f"turn{len(fake.turns)}", 4500)), "Going on."])
        claude.run("claude", "--resume", session, "-p", "Go on.", upstream=server.url)
        expect(page.locator("#tiles")).to_contain_text(f"{len(fake.turns)} requests")
        assert not fake.rejections
        sent = fake.last.text
        return [name for name in names if f"NOISE-{name} line 9" in sent], [
            name for name in names if f"BEGIN-{name}" in sent
        ]

    with serve(fake) as server, browser.new_context() as context:
        first = claude.run("claude", "-p", "Look.", "--output-format=json", upstream=server.url)
        session, page = json.loads(first.stdout)["session_id"], context.new_page()
        with ui_command("--store", claude.logs[0].parent) as url:
            visit(page, url)
            click(round(page, "NOISE-two").get_by_role("button", name="Snip"), "Snip")
            expect(round(page, "NOISE-three").locator(".thinking")).to_contain_text("dropped")
            assert next_request() == (["one", "three"], ["one"])

            click(page.get_by_role("button", name="Undo cut"), "Undo")
            expect(page.locator("#toast")).to_contain_text("Undid")
            assert next_request()[0] == ["one", "two", "three"]

            click(round(page, "NOISE-one").get_by_role("button", name="Snip"), "Snip")
            page.locator(".fold .toggle").click()
            assert next_request() == (["two", "three"], [])

            click(page.get_by_role("button", name="Bring back and pin"), "Pin")
            expect(page.locator(".pinned")).to_contain_text("NOISE-one")
            files, thoughts = next_request()
            assert files == ["one", "two", "three"]
            for name in names:
                marked = round(page, f"NOISE-{name}").locator(".thinking.gone")
                expect(marked).to_have_count(0 if name in thoughts else 1)
