"""What the page says of the model's view is so."""

import json
import re

import pytest
from playwright.sync_api import expect

from ctxsnip import Options
from ctxsnip.conversation.conversation import Conversation
from ctxsnip.store.opening import open_store
from ctxsnip.ui.api import Api
from tests.fakes import call, think
from tests.harness import noise
from tests.page.browser import keys, requests_shown, round, ui_command, visit


def ponder(client):
    client.ask(think(noise("thought", 18_000)), "I see.")
    client.type("Go on.")
    client.ask()


def figure(text):
    return int(re.search(r"about ([\d,]+) tokens of", text)[1].replace(",", ""))


def test_thinking_that_an_action_would_drop_is_listed_put_to_the_user_and_then_marked(page, served, client):
    client.head["model"] = "claude-opus-5-6"
    client.explore("a")
    ponder(client)
    visit(page, served[1])
    listed = float(re.search(r"\+([\d.]+)k thinking", page.locator("#largest").inner_text())[1]) * 1000
    dialog, snip = page.get_by_role("dialog"), round(page, "BEGIN-a").get_by_role("button", name="Snip")
    snip.click()
    expect(dialog).to_be_visible()
    assert figure(dialog.inner_text()) == pytest.approx(listed, rel=0.02)
    dialog.get_by_role("button", name="Cancel").click()
    assert not client.session.boundaries()

    snip.click()
    dialog.get_by_role("button", name="Snip").click()
    expect(round(page, "I see.").locator(".thinking")).to_contain_text("dropped")
    client.type("Think again.")
    ponder(client)
    assert client.sent.text.count("BEGIN-thought") == 1
    requests_shown(page, client)
    expect(round(page, "I see.").last.locator(".thinking")).not_to_contain_text("dropped")

    page.get_by_role("button", name="Undo cut").click()
    expect(dialog).to_contain_text(re.compile(r"Undo cut .*drops about 5,\d+ tokens.*the context grows", re.DOTALL))


def test_each_of_the_largest_rounds_frees_what_it_is_listed_at(served, client):
    client.type("Find the bug.")
    refused = "The user doesn't want to proceed with this tool use."
    client.run("Write", refused, file_path="a.py", content=noise("written", 9000))
    client.read("a", noise("a") + f"\n<system-reminder>{noise('rules', 4000)}</system-reminder>")
    client.read_each("b", "c", "d", "e", "f", size=2000)
    client.finish()
    client.ask()
    api, key = Api(open_store(served[0]), Options()), client.session.name

    largest = api.call("model", {"key": key})["largest"]

    assert [each["name"] for each in largest] == ["Read"] * 5
    for each in largest:
        tried = api.call("preview", {"key": key, "action": "snip", "names": [each["uuid"]]})
        assert each["tokens"] + each["thinking"] == tried["freed"]


def test_before_the_first_reply_the_list_counts_the_system_prompt_as_the_totals_do(served, client):
    client.type("Find the bug.")
    client.session.prepare(**client.body())
    api = Api(open_store(served[0]), Options())

    (listed,) = api.call("conversations", {})["rows"]

    assert listed["context"] == api.call("outline", {"key": listed["key"]})["context"]


def test_a_narrow_list_still_shows_the_size(page, served, talk):
    page.set_viewport_size({"width": 720, "height": 900})
    visit(page, served[1])
    size = page.locator("#tiles .value").first.inner_text()
    fits = """(node, size) => {
        const range = new Range(), start = node.textContent.indexOf(size);
        range.setStart(node.firstChild, start);
        range.setEnd(node.firstChild, start + size.length);
        return range.getBoundingClientRect().right <= node.getBoundingClientRect().right;
    }"""
    assert page.locator("#list .line span", has_text=size).evaluate(fits, size)


def test_a_result_that_is_cleared_while_the_page_is_open_is_marked_and_leads_to_its_cut(page, served, client):
    client.type("Find the bug.")
    client.read("a", noise("a") + "\n<system-reminder>Indent with tabs.</system-reminder>")
    client.read("b")
    client.finish()
    visit(page, served[1])
    expect(round(page, "BEGIN-a")).not_to_contain_text("cleared")
    client.session.snip(ids=client.sent.tag_of("BEGIN-a"))
    expect(round(page, "BEGIN-a").locator("details.call")).to_contain_text("cleared")
    expect(round(page, "BEGIN-a").locator("pre.gone")).to_contain_text("BEGIN-a")
    expect(round(page, "BEGIN-b").locator(".gone")).to_have_count(0)
    page.get_by_role("button", name="result cleared").click()
    expect(page.locator(".boundary")).to_be_focused()


def test_a_snip_that_waits_for_the_end_of_the_turn_is_not_counted_before(page, served, client):
    client.head |= {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 4000}
    client.explore("a", "b", "c")
    visit(page, served[1])
    size, listed = page.locator("#tiles .value").first, page.locator("#list .line").last.locator("span").first
    before = size.inner_text()
    round(page, "BEGIN-b").get_by_role("button", name="Snip").click()
    expect(page.locator(".boundary")).to_contain_text(re.compile("to be freed.*applies once this turn has ended"))
    expect(page.locator("#largest li")).to_have_count(1)
    page.reload()
    expect(page.locator(".fold")).to_contain_text("to go once this turn has ended")
    expect(size).to_have_text(before)
    expect(listed).to_contain_text(before)

    client.finish()
    assert client.visible == "abc"
    client.ask()
    assert client.visible == "ac"
    expect(page.locator(".fold")).to_contain_text("removed by you")
    expect(page.locator("#besides")).not_to_contain_text("Not counted")


def test_a_pause_shows_until_it_ends(page, served, talk):
    conversation = Conversation.existing(open_store(served[0]), talk.session.name)
    conversation.pause()
    visit(page, served[1])
    expect(page.locator("#paused")).to_be_visible()
    conversation.pause(False)
    expect(page.locator("#paused")).to_be_hidden()


def test_damage_in_the_middle_of_an_open_log_is_named_by_its_line(page, served, talk):
    visit(page, served[1])
    with open(talk.session.location, "r+b") as log:
        lines = list(log)
        at = next(index for index, line in enumerate(lines) if b"BEGIN-a" in line)
        log.seek(sum(map(len, lines[:at])))
        log.write(b"\0" * 20)
    expect(page.locator("#faults")).to_contain_text(f"line {at + 1} cannot be read")
    expect(round(page, "The port is wrong.")).to_be_visible()
    expect(page.locator("#live")).to_have_text("live")


DAMAGE = {
    "overwritten": lambda line: b"x" * (len(line) - 1) + b"\n",
    "torn": lambda line: line[: len(line) // 2] + b"\n",
    "longer": lambda line: b"oops" + line,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_whichever_line_is_damaged_under_an_open_page_all_of_it_still_answers(served, talk, damage):
    key, log = talk.session.name, served[0] / f"{talk.session.name}.jsonl"
    lines = log.read_bytes().splitlines(keepends=True)
    for at in range(1, len(lines) - 1):
        log.write_bytes(b"".join(lines))
        api = Api(open_store(served[0]), Options())
        api.call("conversations", {})
        seen = api.call("outline", {"key": key})
        log.write_bytes(b"".join([*lines[:at], DAMAGE[damage](lines[at]), *lines[at + 1 :]]))
        names = [each[0] for each in seen["rounds"]]
        for model in (False, True):
            api.call("rounds", {"key": key, "names": names, "model": model})
            api.call("search", {"key": key, "query": "port", "model": model})
        api.call("conversations", {})
        api.call("model", {"key": key})
        (fault,) = api.call("outline", {"key": key, "seen": seen["version"]})["faults"]
        assert f"line {at + 1} cannot be read" in fault


def test_a_line_that_is_missing_is_noticed(served, talk):
    log = served[0] / f"{talk.session.name}.jsonl"
    log.write_bytes(b"".join(line for line in log.read_bytes().splitlines(keepends=True) if b"BEGIN-a" not in line))
    outline = Api(open_store(served[0]), Options()).call("outline", {"key": talk.session.name})
    assert "lacks the message before" in json.dumps(outline["faults"])


def test_the_reason_for_being_offline_stays(browser, served, talk):
    with browser.new_context() as context:
        page = context.new_page()
        page.clock.install()
        with ui_command("--store", served[0]) as url:
            visit(page, url)
        expect(page.locator("#live")).to_have_text("offline")
        page.clock.run_for(20_000)
        expect(page.get_by_text("ctxsnip does not answer")).to_be_visible()


def test_rounds_are_named_by_all_their_calls_and_nothing_overflows_a_narrow_column(page, served, client):
    folder = "/home/someone/" + "a-rather-long-folder/" * 12
    client.type("Find the bug.")
    client.play(call("Read", file_path=folder + "alone.py"), results=[noise("a")])
    client.play(*(call("Read", file_path=folder + name) for name in ("one.py", "two.py")), results=[noise("b")] * 2)
    client.read("c")
    client.snip("BEGIN-c")
    client.ask()
    page.set_viewport_size({"width": 1150, "height": 1100})
    visit(page, served[1])
    expect(page.locator("#largest li").first).to_contain_text("2 \u00d7 Readone.py, two.py")
    for place in ("#largest", "#rows"):
        expect(page.locator(place).get_by_text("alone.py", exact=True)).to_be_in_viewport(ratio=0.99)
    keys(page, "c Enter")
    pin = page.get_by_role("button", name="Bring back and pin").bounding_box()
    row = page.locator(".removed").bounding_box()
    assert pin["x"] + pin["width"] <= row["x"] + row["width"]


def test_the_size_holds_the_last_replys_thinking_until_a_snip_drops_it(served, client):
    def sizes():
        api = Api(open_store(served[0]), Options())
        (listed,) = api.call("conversations", {})["rows"]
        return [listed["context"], api.call("outline", {"key": listed["key"]})["context"]]

    client.head["model"] = "claude-opus-5-6"
    client.type("Find the bug.")
    client.read_each(*"abcdefgh")
    client.ask(think(noise("thought", 30_000)), "Done.")
    assert sizes() == [client.sent.usage.prompt + client.sent.usage.output] * 2
    client.session.snip(ids=client.sent.tag_of("BEGIN-a"))
    shown = sizes()
    client.type("Go on.")
    client.ask()
    assert shown == pytest.approx([client.sent.usage.prompt] * 2, rel=0.1)


@pytest.mark.parametrize("after_a_result", [False, True])
def test_a_subagents_report_is_not_the_users_in_the_models_view(served, client, after_a_result):
    client.type("Have it tested.")
    client.read("a") if after_a_result else client.ask("Started.")
    client.type("<task-notification>All tests pass.</task-notification>")
    client.ask()
    api, key = Api(open_store(served[0]), Options()), client.session.name
    names = api.call("search", {"key": key, "query": "All tests pass"})
    everything, models = (api.call("rounds", {"key": key, "names": names, "model": each}) for each in (False, True))
    assert [each["speaker"] for each in models.values()] == [each["speaker"] for each in everything.values()] != []
    kinds = [[part["kind"] for each in view.values() for part in each["parts"]] for view in (everything, models)]
    assert kinds[0] == kinds[1]
