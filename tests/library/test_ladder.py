"""Staying inside the window, cheapest step first."""

import asyncio
import contextlib
import threading
import time

import pytest

from ctxsnip import Session
from tests.fakes import Anthropic, Clock, Rejected, call, cuts_in, report, say, think
from tests.harness import ANTHROPIC, READ, Agent, Library, Proxied, client_through, noise, post, text

WINDOW = 30_000


def triggers(session):
    return [cut.snip_metadata.trigger for cut in session.boundaries()]


def chat(client, turns, size=3000):
    """Talk that no clearing of results can shorten."""
    for number in turns:
        client.type(f"Question {number}.")
        client.ask(think(), say(noise(f"answer{number}", size)))


def paste(client, turns):
    """Typed text, which only an autocompact may take."""
    for number in turns:
        client.type(noise(f"paste{number}", 9000))
        client.ask(think(), "Noted.")


def let_summaries_finish():
    for thread in threading.enumerate():
        if thread.name == "ctxsnip-summary":
            thread.join(5)


def summarising(store, summarise, **options):
    options = {"auto": True, "window": WINDOW, "summarise": summarise} | options
    return client_through(Library, store, Anthropic(window=WINDOW), **options)


@pytest.mark.timeout(500)
def test_five_thousand_rounds_stay_inside_the_window_and_all_can_be_recalled(tmp_path):
    fake = Anthropic(window=200_000, keep=1)
    session = Session(store=tmp_path, headless=True, window=200_000)
    head = {"model": "claude-opus-5-6", "max_tokens": 8000, "tools": [READ], "cache_control": {"type": "ephemeral"}}
    session.add({"role": "user", "content": "Read everything."})
    for number in range(5000):
        fake.then([think(), call("Read", file_path=f"src/file{number}.py")])
        block = session.send(lambda **request: fake.respond(request), head)["content"][-1]
        result = {"type": "tool_result", "tool_use_id": block["id"], "content": noise(number, 1500)}
        session.add({"role": "user", "content": [result]})
    assert not fake.rejections and not session.warnings
    assert len(session.boundaries()) < 100

    reader = Session.resume(session.name, store=tmp_path)
    results = reader.records()[2::2]
    assert len(results) == 5000 and sum(bool(each.removed_by or each.cleared) for each in results) > 4500
    # Twenty ids a call keeps this quick, and each answer within one page.
    for first in range(0, 5000, 20):
        recalled = reader.recall(" ".join(each.uuid for each in results[first : first + 20]))
        assert all(noise(number, 1500) in recalled for number in range(first, first + 20))


@pytest.mark.parametrize("door", [Library, Proxied])
def test_with_no_model_old_results_go_and_what_was_typed_and_kept_stays(door, tmp_path):
    with client_through(
        door, tmp_path, Anthropic(window=WINDOW), auto=True, window=WINDOW, keep_tools=["Keep"]
    ) as client:
        client.lifetime = "5m"
        client.type("Read everything.")
        (block,) = client.ask(call("Keep"))
        client.answer({"type": "tool_result", "tool_use_id": block["id"], "content": noise("kept")})
        for number in range(40):
            beside = [text(f"Typed {number}.")] if number % 10 == 0 else []
            client.read(f"file{number}", None, *beside, size=6000)
        assert not client.fake.rejections and noise("kept") in client.sent.text
        assert all(f"Typed {number}." in client.sent.text for number in (0, 10, 20, 30))
        assert noise("file0", 6000)[:200] in client.use("recall", query="BEGIN-file0 ")


@pytest.mark.parametrize("snips", [False, True])
def test_a_snip_prevents_the_summary_that_stale_usage_would_have_triggered(tmp_path, snips):
    options = {"auto": True, "window": WINDOW, "summarise": lambda _: "A summary."}
    with client_through(Library, tmp_path, **options) as client:
        client.type("Start.")
        client.ask()
        client.type(noise("paste", 80_000))
        client.ask()
        client.type("Never mind that.")
        arguments = {"message_ids": [client.sent.tag_of("END-paste") if snips else "none"]}
        client.use("snip", report(WINDOW - 1500), **arguments)
        client.ask()
        assert triggers(client.session)[-1] == ("model" if snips else "autocompact")


def test_collapse_is_prepared_in_the_background_and_never_delays_a_request(tmp_path):
    started, release = threading.Event(), threading.Event()

    def summarise(text):
        assert threading.current_thread() is not threading.main_thread() and "BEGIN-answer0" in text
        started.set()
        release.wait(60)
        return "They discussed questions."

    with client_through(Library, tmp_path, auto=True, window=WINDOW, summarise=summarise) as client:
        chat(client, range(24))
        assert started.wait(60) and triggers(client.session) == []
        release.set()
        let_summaries_finish()
        chat(client, range(24, 31))
        assert triggers(client.session) == ["collapse"] and not client.fake.rejections
        assert "They discussed questions." in client.sent.text and "Question 0." in client.sent.text
        assert "BEGIN-answer0 " not in client.sent.text
        assert noise("answer0") in client.session.recall(query="BEGIN-answer0 ")


def test_autocompact_keeps_its_tail_and_instructions_and_all_can_be_recalled(tmp_path):
    rule = "<system-reminder>\nUse tabs.\n</system-reminder>"
    options = {"auto": True, "window": WINDOW, "summarise": lambda _: "They pasted a lot."}
    with client_through(Library, tmp_path, Anthropic(window=WINDOW), **options) as client:
        client.history.append({"role": "user", "content": [text(rule), text("Start.")]})
        client.ask()
        for number in range(25):
            client.type(noise(f"paste{number}", 9000))
            client.ask(think(), "Noted.")
        session = client.session
        assert "autocompact" in triggers(session) and not client.fake.rejections
        assert len(cuts_in(client.fake.turns)) == len(triggers(session))
        assert rule in client.sent.text and client.sent.text.count("They pasted a lot.") == 1
        assert "BEGIN-paste24" in client.sent.text and "Start." not in client.sent.text
        assert noise("paste0", 9000) in session.recall(session.records()[2].id)
        assert "BEGIN-paste0 " not in str(session.model_view(include_snipped=True))
        last = [line for line in session.log() if line.get("subtype") == "compact_boundary"][-1]
        assert last["compactMetadata"]["preservedSegment"]["tailUuid"] == last["parentUuid"]
        view = session.model_view()
        client.door.restart()
        assert client.session.model_view() == view


FAILURES = {
    "raises": lambda _: 1 / 0,
    "blank": lambda _: " ",
    "none": lambda _: None,
    "no string": lambda _: {"summary": "They talked."},
    "too much": lambda text: text * 2,
}


def check_nothing_was_lost(client, turns):
    assert not client.fake.rejections and not {"collapse", "autocompact"} & set(triggers(client.session))
    assert all(f"Question {number}." in client.sent.text for number in range(turns))
    assert client.session.history() == client.history
    (warning,) = client.door.warnings
    assert "summar" in warning.lower()


@pytest.mark.parametrize("failure", FAILURES)
def test_a_summariser_that_fails_is_asked_less_and_less_with_one_warning_and_nothing_is_lost(tmp_path, failure):
    asked = []
    with summarising(tmp_path, lambda text: asked.append(text) or FAILURES[failure](text)) as client:
        for number in range(70):
            chat(client, [number])
            let_summaries_finish()
        assert 1 <= len(asked) <= 7
        check_nothing_was_lost(client, 70)


def test_a_summariser_that_hangs_is_given_up_on_with_one_warning_and_nothing_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr("ctxsnip.conversation.summariser.TIMEOUT_SECONDS", 0.05)
    asked, release = [], threading.Event()

    def summarise(text):
        asked.append(text)
        release.wait()

    with summarising(tmp_path, summarise) as client, contextlib.ExitStack() as stack:
        stack.callback(release.set)
        for number in range(70):
            chat(client, [number])
            if number == 30:
                time.sleep(0.2)  # so that a summary begun in the background is overdue on any machine
        assert 1 <= len(asked) <= 7
        check_nothing_was_lost(client, 70)


def test_a_summariser_that_failed_once_is_asked_again(tmp_path):
    answers = iter([""])
    with summarising(tmp_path, lambda _: next(answers, "They talked.")) as client:
        for number in range(60):
            chat(client, [number])
            let_summaries_finish()
        assert "They talked." in client.sent.text and not client.fake.rejections


@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize(("talk", "trigger"), [(chat, "collapse"), (paste, "autocompact")])
def test_an_async_summariser_is_awaited(tmp_path, talk, trigger, in_a_loop):
    async def summarise(text):
        await asyncio.sleep(0)
        return "They talked."

    def converse():
        for number in range(32):
            talk(client, [number])
            let_summaries_finish()

    async def converse_in_a_loop():
        converse()

    with summarising(tmp_path, summarise) as client:
        asyncio.run(converse_in_a_loop()) if in_a_loop else converse()
        assert trigger in triggers(client.session) and "They talked." in client.sent.text
        assert not client.fake.rejections and not client.door.warnings


@pytest.mark.parametrize("slow", [False, True])
def test_a_background_summary_outlives_the_session_that_began_it(tmp_path, slow):
    asked, may_finish = [], threading.Event()

    def summarise(text):
        asked.append(text)
        if threading.current_thread() is not threading.main_thread():
            may_finish.wait(5)
        return "They talked."

    with summarising(tmp_path, summarise) as client:
        for number in range(60):
            chat(client, [number])
            client.door.restart()
            if not slow or number % 3 == 2:
                may_finish.set()
                let_summaries_finish()
                may_finish.clear()
        used = [line for line in client.session.log() if "They talked." in str(line) and "snipMetadata" in line]
        assert "collapse" in triggers(client.session) and not client.fake.rejections
        assert len(asked) <= len(used) + 1 <= 8


def test_without_automatic_cuts_the_model_is_still_nudged(tmp_path):
    with client_through(Library, tmp_path, auto=False, window=100_000) as client:
        client.explore("a", "b")
        assert "ctxsnip" not in client.sent.text
        client.read_each(*range(48), size=6000)
        assert "ctxsnip" in client.sent.text and not cuts_in(client.fake.requests)


@pytest.mark.parametrize("talk", [chat, paste])
def test_without_automatic_cuts_a_summariser_that_was_given_is_used_when_the_window_fills(tmp_path, talk):
    with summarising(tmp_path, lambda _: "They talked.", auto=False) as client:
        talk(client, range(4))
        assert triggers(client.session) == []
        talk(client, range(4, 45))
        assert "They talked." in client.sent.text and not client.fake.rejections


@pytest.mark.parametrize("door", [Library, Proxied])
def test_a_token_count_renews_no_cache(door, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", clock := Clock())
    with contextlib.closing(door(Anthropic(clock=clock), str(tmp_path))) as opened:
        agent = Agent(opened, ANTHROPIC, clock)
        for _ in range(2):
            agent.work(5, size=9000)
            agent.prompt()
        assert "BEGIN-job0" in agent.finish().text
        for _ in range(20):
            clock.advance(200)
            if door is Library:
                agent.fake.count_tokens(opened.session.prepare(agent.body(), aside=True))
            else:
                post(opened.url, "/v1/messages/count_tokens", opened.with_tools(agent.body()), opened.headers)
            assert "BEGIN-job0" in agent.sent.text
        assert "BEGIN-job0" not in agent.finish().text


@pytest.mark.parametrize("door", [Library, Proxied])
def test_a_prompt_that_is_too_long_gets_one_cut_and_one_retry_and_the_window_is_learned(door, tmp_path):
    with client_through(door, tmp_path, Anthropic(window=12_000), auto=True) as client:
        client.lifetime = "5m"
        client.type("Read everything.")
        for number in range(12):
            client.read(f"file{number}", size=9000)
            client.door.restart()
        assert len(client.fake.rejections) == 1


@pytest.mark.parametrize("door", [Library, Proxied])
def test_where_no_cut_can_help_the_client_hears_that_the_prompt_is_too_long(door, tmp_path):
    with client_through(door, tmp_path, Anthropic(window=12_000), auto=True) as client:
        client.type(noise("paste", 90_000))
        with pytest.raises(Rejected, match="prompt is too long"):
            client.ask()
        assert len(client.fake.requests) == 1


def test_one_result_that_is_larger_than_the_window_is_left_to_recall(tmp_path):
    with client_through(Library, tmp_path, Anthropic(window=WINDOW), auto=True, window=WINDOW) as client:
        client.type("Read it.")
        client.read("huge", size=300_000)
        client.ask()
        assert "recall id" in client.sent.text and not client.fake.rejections


def test_the_clients_compaction_request_is_made_to_fit_and_decides_nothing(tmp_path):
    with client_through(Proxied, tmp_path, Anthropic(window=WINDOW), auto=True, window=WINDOW) as client:
        client.lifetime = "5m"
        client.explore("a", "b", "c", "d")
        client.read("e", size=60_000)
        (block,) = client.ask(call("Read"))
        cuts = client.session.boundaries()
        result = {"type": "tool_result", "tool_use_id": block["id"], "content": noise("f", 45_000)}
        client.door.send(client.body({"role": "user", "content": [result, text("CRITICAL: Respond with TEXT ONLY.")]}))
        assert not client.fake.rejections and client.session.boundaries() == cuts
