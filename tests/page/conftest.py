import os

import pytest

from ctxsnip.core.ids import digest
from tests.harness import Library, client_through
from tests.page.browser import find_chromium, launch, ui_command


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "No chromium on PATH: apt-get install chromium"
        )
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, launch(playwright) as opened:
        yield opened


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A store's folder, and the address of `ctxsnip ui` on it."""
    store = tmp_path_factory.mktemp("store")
    with ui_command("--store", store) as url:
        yield store, url


@pytest.fixture
def client(served, request):
    for log in served[0].glob("*.jsonl"):
        log.unlink()
    with client_through(Library, served[0], client="claude", project="/src/shop") as opened:
        opened.door.name = f"talk-{digest(request.node.name)[:8]}"
        opened.door.restart()
        opened.head["model"] = "claude-opus-4-5"
        yield opened


@pytest.fixture
def talk(client):
    """The model has snipped b and c out of a, b, c and d."""
    client.explore("a", "b", "c", "d")
    client.snip("BEGIN-b", "BEGIN-c")
    client.ask("The port is wrong.")
    return client


@pytest.fixture
def page(browser, served):
    """A tab that must end with no error, no dialog, no breach of the policy, and no request to anywhere else."""
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        tab, trouble = context.new_page(), []
        tab.on("pageerror", lambda error: trouble.append(error))
        tab.on("dialog", lambda dialog: trouble.append(dialog.message) or dialog.dismiss())
        tab.on("console", lambda said: said.type == "error" and "status of 4" not in said.text and trouble.append(said))
        tab.on("request", lambda request: request.url.startswith(served[1]) or trouble.append(request.url))
        yield tab
        assert not trouble


@pytest.fixture
def long_talk(client):
    """Forty rounds, r00 to r39, which fill several screens."""
    client.type("Find the bug.")
    client.read_each(*(f"r{number:02}" for number in range(40)), size=600)
    client.ask("The port is wrong.")
    return client
