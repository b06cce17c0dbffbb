"""The page, in headless Chromium."""

import os
import re

import pytest
from playwright.sync_api import expect

from ctxsnip import Session
from tests.harness import noise
from tests.page.browser import round

HOSTILE = (
    "</pre></script><script>window.owned = 1; alert(1)</script><img src=x onerror='window.owned = 1'>"
    '<svg onload=alert(1)><iframe src="javascript:alert(1)"></iframe><style>body { display: none }</style>'
    "<a href=javascript:alert(1)>link</a> ${alert(1)} &lt;"
)


def next_request(client):
    client.type("Go on.")
    client.ask()
    return {name for name in "abcd" if f"BEGIN-{name} " in client.sent.text}


def test_it_lists_charts_and_divides_up_the_context(page, served, talk):
    page.goto(served[1])
    expect(page.locator("#list a")).to_contain_text(re.compile(r"shop.*Find the bug\..*claude.*(saved|lost) \$"))
    expect(page.locator("#context-chart .mark")).to_have_count(1)
    expect(page.locator("#tiles")).to_contain_text(re.compile(r"Cost\$0\.\d+6 requests"))
    expect(page.locator("#besides")).to_contain_text("Dropped thinking is")
    expect(page.locator("#breakdown li").first).to_contain_text("Tool results")
    expect(page.locator("#breakdown .tool").first).to_contain_text("Read")
    said = page.locator("#context-chart").get_attribute("aria-valuetext")
    ours, theirs = map(
        float, re.fullmatch(r"Request 6, (.+)k with ctxsnip, (.+)k without, cut by the model", said).groups()
    )
    assert ours == pytest.approx(talk.sent.usage.prompt / 1000, abs=0.01)
    assert theirs > ours + 1


def test_removed_rounds_are_folded_and_the_model_view_lacks_them(page, served, talk):
    page.goto(served[1])
    expect(page.locator(".boundary")).to_contain_text(re.compile("Cut by the model.*4 messages removed.*asked for it"))
    expect(round(page, "BEGIN-b")).to_have_count(0)
    page.get_by_role("button", name="4 messages removed by the model").click()
    expect(page.locator(".round.removed")).to_contain_text(["BEGIN-b", "BEGIN-c"])
    round(page, "BEGIN-b").locator("summary", has_text="Read").click()
    round(page, "BEGIN-b").get_by_role("button", name="more characters").click()
    expect(page.get_by_text("END-b")).to_be_visible()

    page.get_by_role("button", name="Model\u2019s view").click()
    expect(round(page, "Find the bug.")).to_contain_text(f"[id:{talk.sent.tag_of('Find the bug.')}]")
    expect(page.locator("#rows")).not_to_contain_text("BEGIN-b")


def test_search_reaches_into_folds_and_past_the_start_of_a_long_result(page, served, talk):
    page.goto(served[1])
    page.get_by_label("Search this conversation").fill("end-B")
    expect(page.locator("#matches")).to_have_text("1 of 1")
    expect(page.locator(".removed mark")).to_be_in_viewport()
    page.get_by_role("button", name="Model\u2019s view").click()
    expect(page.locator("#matches")).to_have_text("no match")


def test_buttons_snip_undo_and_pin_a_running_conversation(page, served, talk):
    page.goto(served[1])
    round(page, "BEGIN-a").get_by_role("button", name="Snip").click()
    expect(page.locator(".boundary", has_text="Cut by you")).to_contain_text("applies from the next request")
    assert next_request(talk) == {"d"}

    page.locator(".boundary", has_text="Cut by the model").get_by_role("button", name="Undo").click()
    expect(page.locator(".boundary.undone")).to_be_visible()
    assert next_request(talk) == {"b", "c", "d"}

    round(page, "BEGIN-d").get_by_role("button", name="Pin").click()
    expect(page.locator(".round.pinned")).to_contain_text("BEGIN-d")
    talk.type("Tidy up.")
    assert "the user pinned it" in talk.snip("BEGIN-d")

    round(page, "Find the bug.").get_by_role("button", name="Snip").click()
    expect(page.locator("#toast")).to_contain_text("first message")


def test_it_can_be_steered_by_keyboard_alone(page, served, talk):
    def press(keys, then):
        for key in keys.split():
            page.keyboard.press(key)
        expect(page.locator(":focus")).to_contain_text(then)

    page.goto(served[1])
    expect(round(page, "The port is wrong.")).to_be_visible()
    press("g", "Find the bug.")
    press("j j", "4 messages")
    press("u", "BEGIN-b")
    press("k x j j", "BEGIN-c")
    press("s", "6 messages")
    assert next_request(talk) == {"d"}
    press("Enter", "6 messages")
    expect(page.locator(".round.removed")).to_have_count(3)
    press("j p", "pinned")
    assert next_request(talk) == {"a", "d"}

    page.keyboard.type("/END-d\n")
    expect(page.locator(".found")).to_contain_text("BEGIN-d")
    press("Escape", "BEGIN-d")
    page.locator("#context-chart").focus()
    press("Home Enter", "BEGIN-a")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Keyboard")).to_be_visible()


def test_it_follows_the_store_live(page, served, client):
    page.goto(served[1])
    expect(page.get_by_text("No conversations yet")).to_be_visible()
    client.explore("a")
    client.ask("Early words.")
    expect(page.get_by_text("Early words.")).to_be_in_viewport()
    client.explore(*"bcdefghijklmn")
    client.ask("Latest words.")
    expect(page.get_by_text("Latest words.")).to_be_in_viewport()
    os.unlink(client.session.location)
    expect(page.locator("#empty")).to_contain_text("Nothing to show")


def test_hostile_html_stays_text(page, served):
    session = Session("hostile", store=served[0], client=HOSTILE, project=HOSTILE, auto=False)
    use = {"type": "tool_use", "id": "t1", "name": HOSTILE, "input": {HOSTILE: HOSTILE}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": HOSTILE + "\u202eevil \ud83d"}
    said = [HOSTILE, [use], [result], HOSTILE, "Go on."]
    messages = [{"role": ("user", "assistant")[at % 2], "content": each} for at, each in enumerate(said)]
    session.prepare(model=HOSTILE, messages=messages)

    page.goto(served[1] + "#hostile")
    expect(page.locator("#largest")).to_contain_text("<script>")
    page.get_by_label("Search this conversation").fill("<img src=x")
    expect(page.locator("#matches")).to_have_text("3 of 3")
    for view in ("Everything", "Model\u2019s view"):
        page.get_by_role("button", name=view).click()
        expect(page.locator("pre").last).to_contain_text(HOSTILE + r"\u202eevil \ud83d")
        expect(page.locator("pre").last).to_be_visible()
        expect(page.locator("body script, body style, iframe, [onerror], [onload], main a, main img")).to_have_count(0)
    assert page.evaluate("window.owned") is None


def test_a_long_conversation_keeps_few_elements_and_scrolls_without_a_gap(page, served):
    messages = [{"role": ("user", "assistant")[at % 2], "content": f"Number {at}."} for at in range(1501)]
    Session("long", store=served[0], auto=False).prepare(model="m", messages=messages)
    page.goto(served[1] + "#long")
    expect(page.get_by_text("Number 1500.")).to_be_in_viewport()
    page.keyboard.press("g")
    expect(round(page, "Number 0.")).to_be_in_viewport()
    while int(page.locator(".round p").last.inner_text()[7:-1]) < 300:
        page.evaluate("scrollback.scrollBy(0, 3000)")
    numbers = [int(text[7:-1]) for text in page.locator(".round p").all_inner_texts()]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert len(numbers) < 200
    page.get_by_role("button", name="Jump to the latest").click()
    expect(page.get_by_text("Number 1500.")).to_be_in_viewport()


def test_it_follows_the_system_theme_until_told_otherwise(page, served, talk):
    page.emulate_media(color_scheme="dark")
    page.goto(served[1])
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_it_shows_a_report_as_a_tools_and_a_summary_at_its_cut(page, served, client):
    client.door.options |= {"auto": True, "window": 12_000, "summarise": lambda _: "They pasted."}
    client.door.restart()
    for number in range(8):
        client.type(noise(number, 5000))
        client.ask()
    client.type("<task-notification>All tests pass.</task-notification>")
    client.ask()
    page.goto(served[1])
    expect(round(page, "All tests pass.").locator(".speaker")).to_have_text("Tool")
    page.locator(".boundary summary").last.click()
    expect(page.locator(".boundary pre").last).to_have_text("They pasted.")
