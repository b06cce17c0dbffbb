"""Time the page in headless Chromium: python -m benchmarks.page

Each run has a new `ctxsnip ui`, which has read nothing yet. The first paint is from the start of navigation until a
frame with the chart and the last messages has been drawn. Figures are the best of three, in seconds.
"""

import tempfile
import time

from playwright.sync_api import sync_playwright

from benchmarks.commands_logs import write_log, write_many
from tests.page.browser import launch, ui_command

WATCH = """
const when = (selector) => new Promise((resolve) => {
  const look = () => document.querySelector(selector)
    ? requestAnimationFrame(() => resolve(performance.now() / 1000))
    : requestAnimationFrame(look);
  look();
});
window.times = Promise.all(["body:has(.chart svg) .step", "#filling li", "#list a"].map(when));
"""


def visit(browser, store, place):
    with ui_command("--store", store) as url, browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(WATCH)
        page.goto(url + place)
        times = page.evaluate("window.times")
        start = time.perf_counter()
        page.get_by_label("Search this conversation").fill("src/17.py")
        page.keyboard.press("Enter")
        page.locator("mark").first.wait_for(state="attached")
        return [*times, time.perf_counter() - start]


def main():
    print(f"{'':44}first paint  what fills it  the list  a search")
    with sync_playwright() as playwright, launch(playwright) as browser:
        for messages, others in ((1000, 0), (10_000, 0), (10_000, 1000)):
            with tempfile.TemporaryDirectory() as store:
                if others:
                    write_many(store, others)
                write_log(store, "long", messages)
                best = map(min, zip(*(visit(browser, store, "") for _ in range(3)), strict=True))
                name = f"{messages:,} messages, beside {others:,} other logs"
                print(f"{name:44}" + "".join(f"{each:<13.2f}" for each in best), flush=True)


if __name__ == "__main__":
    main()
