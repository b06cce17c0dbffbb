"""Headless Chromium, and `ctxsnip ui` as a process of its own."""

import contextlib
import shutil
import subprocess
import sys


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def launch(playwright):
    # It has no business with any name but loopback.
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    return contextlib.closing(playwright.chromium.launch(executable_path=find_chromium(), args=flags))


@contextlib.contextmanager
def ui_command(*arguments):
    """Yield the address that it prints."""
    command = [sys.executable, "-m", "ctxsnip", "ui", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def round(page, text):
    return page.locator(".round", has_text=text)


def visit(page, address):
    """Return once the model's view has been read too."""
    page.goto(address)
    page.locator("#breakdown li").first.wait_for()


def keys(page, names):
    for name in names.split():
        page.keyboard.press(name)


@contextlib.contextmanager
def slow(page, name):
    """Calls of this name are answered only after the block."""
    hold = """(name) => {
        const send = fetch, ended = new Promise((resolve) => (window.release = resolve));
        window.fetch = (url, more) => (url === `api/${name}` ? ended.then(() => send(url, more)) : send(url, more));
    }"""
    page.evaluate(hold, name)
    yield
    page.evaluate("release()")


def requests_shown(page, client):
    """Return once the page has the client's latest request."""
    page.locator("#tiles", has_text=f"{len(client.fake.requests)} requests").wait_for()
