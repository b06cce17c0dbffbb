"""A key or a click acts on what the user meant, or on nothing."""

from playwright.sync_api import expect

from ctxsnip import Session
from ctxsnip.conversation.conversation import Conversation
from ctxsnip.core.ids import short_id
from ctxsnip.store.opening import open_store
from tests.fakes import call
from tests.harness import noise
from tests.page.browser import keys, requests_shown, round, slow, visit


def removed(client):
    """The names of the files whose rounds are out of view."""
    client.type("Go on.")
    client.ask()
    return [name for name in (*"abcd", *(f"r{at:02}" for at in range(40))) if is_cut(client, f"BEGIN-{name} ")]


def is_cut(client, text):
    return text in str(client.history) and text not in client.sent.text


def test_the_focus_keeps_to_its_round_in_the_other_view_and_leaves_one_that_is_gone(page, served, long_talk):
    long_talk.type("Tidy up.")
    long_talk.snip_range("BEGIN-r02", "BEGIN-r09")
    long_talk.ask()
    visit(page, served[1])
    page.get_by_label("Search this conversation").fill("BEGIN-r")
    expect(page.locator("#matches")).to_have_text("40 of 40")
    expect(page.locator(".found")).to_contain_text("BEGIN-r39")
    round(page, "BEGIN-r20").focus()
    keys(page, "m")
    expect(page.locator("#matches")).to_have_text("32 of 32")
    expect(page.locator(":focus")).to_contain_text("BEGIN-r20")
    expect(page.locator(":focus")).to_be_in_viewport()

    keys(page, "s")
    expect(round(page, "BEGIN-r20")).to_have_count(0)
    expect(page.locator("#scrollback")).to_be_focused()
    keys(page, "s")
    assert removed(long_talk) == [f"r{at:02}" for at in (*range(2, 10), 20)]


def test_a_key_only_brings_a_round_back_on_screen_if_the_reader_has_scrolled_away(page, served, long_talk):
    visit(page, served[1])
    keys(page, "g j")
    expect(page.locator(":focus")).to_contain_text("BEGIN-r00")
    page.evaluate("scrollback.scrollBy(0, 1500)")
    keys(page, "s")
    expect(round(page, "BEGIN-r00")).to_be_in_viewport()
    assert not removed(long_talk)


def test_a_range_shows_for_as_long_as_it_is_armed_and_another_action_ends_it(page, served, long_talk):
    visit(page, served[1])
    keys(page, "g j x j")
    expect(page.locator("#range")).to_contain_text(f"Range from {long_talk.sent.tag_of('BEGIN-r00 ')}")
    expect(page.locator(":focus")).to_contain_text("Snip to here")
    keys(page, "p")
    expect(page.locator(".pinned")).to_contain_text("BEGIN-r01")
    expect(page.locator("#range")).to_be_hidden()
    keys(page, "j j j s")
    expect(page.locator(".fold")).to_be_visible()
    assert removed(long_talk) == ["r04"]


def test_a_slow_double_click_acts_once_whatever_comes_under_the_pointer(page, served, long_talk):
    def twice(button, until):
        button.hover()
        for number in (1, 2):
            page.mouse.down(click_count=number)
            page.mouse.up(click_count=number)
            expect(page.locator("#toast")).to_contain_text(until)

    long_talk.type("And this one.")
    long_talk.read("a", size=3000)
    long_talk.ask("It is the largest.")
    visit(page, served[1])
    twice(page.locator("#largest").get_by_title("Snip", exact=True).first, "Snipped")
    assert removed(long_talk) == ["a"]
    requests_shown(page, long_talk)
    keys(page, "g")
    expect(round(page, "Find the bug.")).to_be_focused()
    twice(round(page, "BEGIN-r03").get_by_role("button", name="Snip"), long_talk.sent.tag_of("BEGIN-r03"))
    assert removed(long_talk) == ["a", "r03"]
    twice(page.get_by_role("button", name="Undo cut").first, "Undid")
    assert removed(long_talk) == ["a"]


def test_undo_works_in_the_models_view_and_asks_about_a_cut_that_was_not_pointed_at(page, served, talk):
    visit(page, served[1])
    keys(page, "m g j s")
    expect(page.locator("#toast")).to_contain_text("Snipped")
    keys(page, "u")
    expect(round(page, "BEGIN-a")).to_be_visible()
    keys(page, "G u")
    expect(page.get_by_role("dialog")).to_contain_text("made by the model?")
    keys(page, "Escape")
    assert removed(talk) == ["b", "c"]
    keys(page, "u")
    page.get_by_role("dialog").get_by_role("button", name="Undo").click()
    expect(round(page, "BEGIN-b")).to_be_visible()
    assert not removed(talk)


def test_undo_asks_if_the_focus_is_only_on_a_round_that_the_cut_touched(page, served, client):
    client.type("Find the bug.")
    client.read("a", noise("a") + "\n<system-reminder>Indent with tabs.</system-reminder>")
    client.read_each("b", "c")
    client.snip("BEGIN-a", "BEGIN-b")
    client.ask()
    visit(page, served[1])
    keys(page, "g j")
    expect(page.locator(":focus")).to_contain_text("result cleared")
    keys(page, "u")
    expect(page.get_by_role("dialog")).to_contain_text("made by the model?")
    keys(page, "Escape")
    assert removed(client) == ["a", "b"]


def test_a_key_that_follows_a_dismissed_question_at_once_is_not_lost(page, served, talk):
    visit(page, served[1])
    page.keyboard.down("Enter")
    keys(page, "G u")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.down("Enter")  # it is still held, and so is no answer
    assert page.get_by_role("dialog").is_visible()
    # All before the browser's next frame, in which it would tell the page that the dialog has closed.
    page.evaluate("""async () => {
        document.querySelector("#leave-it").click();
        for (let turn = 0; turn < 50; turn++) await null;
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "u", bubbles: true }));
    }""")
    page.get_by_role("dialog").get_by_role("button", name="Undo").click()
    expect(round(page, "BEGIN-b")).to_be_visible()
    assert not removed(talk)


def test_keys_do_the_same_however_slow_the_server_is(page, served, talk):
    visit(page, served[1])
    keys(page, "g j s")
    expect(page.locator("#toast")).to_contain_text("Snipped")
    with slow(page, "search"):
        page.keyboard.type("/BEGIN-d\n")
        keys(page, "Escape s u")
    expect(page.locator(".boundary.undone")).to_have_count(1)
    assert removed(talk) == ["a", "b", "c"]


def test_an_offer_to_undo_does_not_outlive_its_conversation(page, served, talk):
    Session("other", store=served[0]).prepare(model="m", messages=[{"role": "user", "content": "Elsewhere."}])
    visit(page, f"{served[1]}#{talk.session.name}")
    keys(page, "g j s")
    expect(page.locator("#toast")).to_contain_text("Undo")
    with slow(page, "outline"):
        page.get_by_role("link", name="Elsewhere.").click()
        expect(page.locator("#figures")).to_have_attribute("inert", "")  # its scissors are still the last one's
    expect(round(page, "Elsewhere.")).to_be_visible()
    assert not page.locator("#toast").inner_text()


def test_notices_that_read_alike_each_belong_to_their_own_cut(page, served, client):
    client.type("Build it.")
    for turn in range(6):
        for step in range(4):
            builds = (call("Bash", command=f"make {turn}{step}{at} {'target ' * 12}") for at in range(8))
            client.play(*builds, results=[noise("built", 400)] * 8)
        client.finish()
        if turn % 3 == 2:
            Conversation.existing(open_store(served[0]), client.session.name).tidy(1000)
    first, second = (f"cut {short_id(cut.uuid)}" for cut in client.session.boundaries())
    visit(page, served[1])
    keys(page, "m g")
    notices = page.locator(".round.ctxsnip", has_text="4 steps removed")
    expect(notices.first).to_contain_text(first)
    expect(notices.last).to_contain_text(second)
