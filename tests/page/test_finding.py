"""Search, keys and charts lead to a round or a cut."""

import pytest
from playwright.sync_api import expect

from ctxsnip.core.ids import short_id
from tests.page.browser import keys, round, visit


def cut_ids(client):
    return [short_id(cut.uuid) for cut in client.session.boundaries()]


def test_search_finds_a_cut_and_a_reply_by_id_and_keeps_up_with_a_snip(page, served, talk):
    visit(page, served[1])
    search = page.get_by_label("Search this conversation")
    search.fill(cut_ids(talk)[0])
    expect(page.locator(".found")).to_contain_text("Cut by the model")
    search.fill(talk.session.records()[talk.starts[0]].id)
    expect(page.locator(".found")).to_contain_text("BEGIN-a")

    page.get_by_role("button", name="Model\u2019s view").click()
    search.fill("BEGIN-")
    expect(page.locator("#matches")).to_have_text("2 of 2")
    round(page, "BEGIN-a").get_by_role("button", name="Snip").click()
    expect(page.locator("#matches")).to_have_text("1 of 1")


def test_keys_go_from_cut_to_cut_and_a_fold_leads_to_its_reason(page, served, long_talk):
    for name in ("r01", "r30"):
        long_talk.type("Tidy up.")
        long_talk.snip(f"BEGIN-{name} ")
        long_talk.read_each(*(f"{name}-{number}" for number in range(12)), size=600)
    first, second = cut_ids(long_talk)
    visit(page, served[1])
    for pressed, cut in (("m g c", first), ("c", second), ("C", first), ("C", second), ("g j j w", first)):
        keys(page, pressed)
        expect(page.locator(":focus")).to_have_attribute("aria-label", f"Cut {cut}")
        expect(page.locator(":focus")).to_be_in_viewport()
    page.locator(".fold", has_text=second).get_by_role("button", name="Why").click()
    expect(page.locator(":focus")).to_contain_text([second])


@pytest.mark.parametrize("width", [1400, 720])
def test_one_click_near_a_dot_reaches_its_cut_also_from_before_a_rewind_or_a_compaction(page, served, client, width):
    def cut(name):
        client.read_each(*(f"{name}{number}" for number in range(30)), size=400)
        client.snip(f"BEGIN-{name}3 ")
        client.read(name)
        return cut_ids(client)[-1]

    client.type("Find the bug.")
    cuts = {cut("a"): "since compacted", cut("b"): "since rewound"}
    client.rewind(30)
    client.type("Try another way.")
    client.ask()
    client.type(client.dialect.compaction_prompt)
    client.door.send(client.body(), aside=True)
    client.compact(client.dialect.summary)
    cuts[cut("c")] = "Undo"
    page.set_viewport_size({"width": width, "height": 800})
    visit(page, served[1])
    dots = page.locator("#context-chart circle")
    expect(dots).to_have_count(3)
    for dot, (name, state) in zip(dots.all(), cuts.items(), strict=True):
        page.locator("#context-chart").scroll_into_view_if_needed()
        box = dot.bounding_box()
        page.mouse.click(box["x"] - 2, box["y"], delay=30)
        expect(page.locator(":focus")).to_have_attribute("aria-label", f"Cut {name}")
        expect(page.locator(":focus")).to_contain_text(state)
        expect(page.locator(":focus")).to_be_in_viewport(ratio=0.99)
