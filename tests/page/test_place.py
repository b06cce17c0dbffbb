"""The reader's place is kept."""

import pytest
from playwright.sync_api import expect

from ctxsnip import Session
from tests.harness import noise
from tests.page.browser import keys, requests_shown, round, visit

LINES = "BEGIN-long\n" + "\n".join(f"line {number}" for number in range(900))


def read_into(page, top):
    """Open the long result and scroll into it. Return its text."""
    round(page, "BEGIN-long").locator("summary", has_text="Read").click()
    text = page.locator("pre", has_text="BEGIN-long")
    text.scroll_into_view_if_needed()
    text.evaluate("(node, top) => node.scrollTop = top", top)
    return text


def place(text):
    return text.evaluate("node => [node.scrollTop, Math.round(node.getBoundingClientRect().top)]")


@pytest.fixture
def reading(long_talk):
    """A long conversation with a long result near its end."""
    long_talk.type("Read on.")
    long_talk.read("long", LINES)
    long_talk.read("short")
    long_talk.ask("That was long.")
    return long_talk


def test_in_an_open_result_through_new_requests_and_show_more(page, served, reading):
    visit(page, served[1])
    text = read_into(page, 700)
    before = place(text)
    text.evaluate("node => getSelection().selectAllChildren(node)")
    reading.explore(*"abcdefghij")
    requests_shown(page, reading)
    expect(round(page, "BEGIN-i")).to_be_attached()
    assert place(text) == pytest.approx(before, abs=1)
    assert "line 7" in page.evaluate("getSelection().toString()")

    more = text.get_by_role("button", name="more characters")
    more.scroll_into_view_if_needed()
    before = place(text)
    more.click()
    expect(text).to_contain_text("line 899")
    assert place(text) == pytest.approx(before, abs=1)

    page.get_by_role("button", name="Jump to the latest").click()
    reading.ask("Latest words.")
    expect(page.get_by_text("Latest words.")).to_be_in_viewport()


def test_when_a_cut_takes_what_is_being_read(page, served, reading):
    visit(page, served[1])
    text = read_into(page, 700)
    before = place(text)
    reading.type("Tidy up.")
    reading.snip_range("BEGIN-r05", "BEGIN-short")
    reading.ask()
    expect(page.locator(".removed", has_text="BEGIN-long")).to_be_visible()
    assert place(text) == pytest.approx(before, abs=1)


def test_on_a_reload_and_on_back(page, served, reading):
    reading.explore(*(f"s{number}" for number in range(40)))
    Session("other", store=served[0]).prepare(model="m", messages=[{"role": "user", "content": "Elsewhere."}])
    visit(page, f"{served[1]}#{reading.session.name}")
    page.keyboard.type("/BEGIN-long\n")
    expect(page.locator("#matches")).to_have_text("1 of 1")
    keys(page, "Escape m")
    text = page.locator("pre", has_text="BEGIN-long")
    expect(round(page, "BEGIN-long")).to_contain_text("[id:")
    text.evaluate("node => node.scrollTop = 9000")
    before = place(text)

    page.reload()
    expect(text).to_contain_text("[id:")
    assert place(text) == pytest.approx(before, abs=1)
    page.get_by_role("link", name="Elsewhere.").click()
    expect(round(page, "Elsewhere.")).to_be_visible()
    page.go_back()
    expect(page.locator("#matches")).to_have_text("1 match")
    assert place(text) == pytest.approx(before, abs=1)


def test_when_the_window_is_put_to_half_its_width_and_back(page, served, client):
    for number in range(12):
        client.type(noise(f"p{number:02}", 900))
        client.ask(f"Reply {number}.")
    visit(page, served[1])
    page.set_viewport_size({"width": 720, "height": 900})
    expect(page.get_by_text("Reply 11.")).to_be_in_viewport()
    client.type("Go on.")
    client.ask("Latest words.")
    expect(page.get_by_text("Latest words.")).to_be_in_viewport()

    keys(page, "g" + " j" * 13)
    reply = round(page, "Reply 6.")
    expect(reply).to_be_focused()
    for width in (1900, 720):
        page.set_viewport_size({"width": width, "height": 900})
        expect(reply).to_be_in_viewport(ratio=0.5)
