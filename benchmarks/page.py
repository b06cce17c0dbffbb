"""Time the page in headless Chromium: python -m benchmarks.page

Each run has a new `ctxsnip ui`, which has read nothing yet. The first paint is from the start of navigation until a
frame with the chart and the last messages has been drawn. Figures are the best of three, in seconds. On a busy machine
read the last one: the CPU time of the server's answers and of the browser's main thread, which take turns.
"""

import tempfile
import time

from playwright.sync_api import sync_playwright

from benchmarks.commands_logs import write_log, write_many
from ctxsnip import Options
from ctxsnip.core.codec import dumps
from ctxsnip.store.opening import open_store
from ctxsnip.ui.api import Api
from tests.page.browser import launch, ui_command

WATCH = """
const when = (selector) => new Promise((resolve) => {
  const look = () => document.querySelector(selector)
    ? requestAnimationFrame(() => resolve(performance.now() / 1000))
    : requestAnimationFrame(look);
  look();
});
window.times = Promise.all(["body:has(.chart svg) .round", "#breakdown li", "#list a"].map(when));
"""


def visit(browser, store):
    with ui_command("--store", store) as url, browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(WATCH)
        inspector = context.new_cdp_session(page)
        inspector.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.wait_for_timeout(1500)  # a new profile keeps Chromium busy for a while
        page.goto(url)
        times = page.evaluate("window.times")
        (drawing,) = [
            m["value"] for m in inspector.send("Performance.getMetrics")["metrics"] if m["name"] == "ThreadTime"
        ]
        start = time.perf_counter()
        page.get_by_label("Search this conversation").fill("src/17.py")
        page.keyboard.press("Enter")
        page.locator("mark").first.wait_for(state="attached")
        return [*times, time.perf_counter() - start, drawing + answering(store)]


def answering(store):
    api, start = Api(open_store(store), Options()), time.process_time()
    key = api.call("latest", {})
    outline = api.call("outline", {"key": key})
    dumps([outline, api.call("rounds", {"key": key, "names": [round[0] for round in outline["rounds"][-30:]]})])
    return time.process_time() - start


def main():
    print(f"{'':44}first paint  breakdown    list         search       CPU")
    with sync_playwright() as playwright, launch(playwright) as browser:
        for messages, others in ((1000, 0), (10_000, 0), (10_000, 1000)):
            with tempfile.TemporaryDirectory() as store:
                if others:
                    write_many(store, others)
                write_log(store, "long", messages)
                best = map(min, zip(*(visit(browser, store) for _ in range(3)), strict=True))
                name = f"{messages:,} messages, beside {others:,} other logs"
                print(f"{name:44}" + "".join(f"{each:<13.2f}" for each in best), flush=True)


if __name__ == "__main__":
    main()
