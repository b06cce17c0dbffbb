"""What happens when a provider refuses a request, or cannot be reached. An error proves nothing until a retry does."""

import contextlib
import copy
import json
import re
import time
from pathlib import Path

import httpx
import pytest

from tests.fakes import Clock, Rejected, call, cuts_in, fail, report, results_in, text_of, think, tool_names
from tests.fakes.errors import OVERFLOWS, THINKING_MISSING
from tests.harness import (
    ANTHROPIC,
    CHAT,
    GATEWAY,
    Client,
    Library,
    OwnTools,
    Proxied,
    Streamed,
    dialects,
    doors,
    log,
    noise,
    post,
    user,
)

NO_HINT = "messages: something is not to this gateway's liking"
DAY = 86400


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "time", clock := Clock())
    return clock


def fussy(dialect, objects, words=NO_HINT):
    """A provider that refuses whatever it `objects` to, for a reason that ctxsnip cannot know."""
    return dialect.fake(objects=lambda request: Rejected(words) if objects(request) else None)


def work(client, rounds, output=noise, size=6000):
    """Rounds with no thinking, so that the provider takes the client's own history at any time."""
    for _ in range(rounds):
        name = f"file{len(client.starts)}"
        client.play(call("Read", file_path=name), results=[output(name, size)])


def snip_one(client):
    """Return whether a snip made now is carried out."""
    name = f"file{len(client.starts)}"
    work(client, 1)
    client.play(lambda request: call("snip", message_ids=request.tags[-1:] or ["none"], force=True))
    work(client, 1)
    return f"BEGIN-{name} " not in client.sent.text


def lose_the_log(client):
    client.door.store += "-empty"
    client.door.restart()


def meet(client, *failures):
    """Play a round whose first tries fail. Like any client, ask again if the failure comes through."""
    client.fake.script[:] = failures
    while client.fake.script:
        with contextlib.suppress(Rejected):
            client.door.send(client.body())
    work(client, 1)


def refusals(client):
    """How many there were. The test thereby says that it expects them."""
    count = len(client.fake.rejections)
    client.fake.rejections.clear()
    return count


def test_a_cut_that_stays_refused_is_undone_and_the_user_is_told_once(start, dialect):
    client = start(fussy(dialect, lambda request: results_in(request) and "BEGIN-a" not in request.text))
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    (warning,) = client.door.warnings
    client.door.restart()
    client.read("d")
    assert "undone" in warning and refusals(client) == 2 and client.sent.tags
    replies = [
        list(filter(dialect.from_model, each)) for each in (client.sent.messages, client.history[: client.starts[-1]])
    ]
    assert replies[0] == replies[1]


def test_an_upstream_that_refuses_any_change_gets_none_in_the_requests_that_follow(start, dialect):
    client = start(fussy(dialect, lambda request: results_in(request) and request.tags))
    client.explore("a", "b", "c")
    client.door.restart()
    assert "Nothing was snipped" in client.use("snip", message_ids=["abc"])
    client.ask()
    assert refusals(client) == 2 and not client.sent.tags


def test_a_refusal_that_is_not_our_doing_reaches_the_client_and_changes_nothing(start, dialect):
    client = start(fussy(dialect, lambda request: "temperature" in request.body))
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    head, before = copy.deepcopy(client.head), client.sent
    client.head["temperature"] = 9
    with pytest.raises(Rejected, match="liking"):
        client.ask()
    client.head = head
    client.ask()
    assert refusals(client) and cuts_in([before, client.sent]) == [] and not client.door.warnings


@doors(Library)
def test_a_caller_with_a_loop_of_its_own_recovers_from_the_text_of_a_refusal(client):
    client.explore("a", "b")
    client.snip("END-a")
    assert "BEGIN-a" not in text_of(client.session.prepare(client.body()))
    assert client.session.recover("Overloaded", 529) is None
    assert "BEGIN-a" not in text_of(client.session.recover(NO_HINT, 400))
    retry = client.session.recover(NO_HINT, 400)
    client.session.observe(client.fake.respond(retry))
    assert client.visible == "ab" and len(client.door.warnings) == 1


def test_a_window_smaller_than_listed_costs_one_refusal_if_that_names_it(start, dialect):
    client = start(dialect.fake(window=20_000, overflow="llama.cpp"), auto=True)
    client.type("Find the bug.")
    for name in "abcdefghijklmnopqrst":
        client.read(name, log(name, 9000))
    (refused,) = client.fake.rejections
    assert refusals(client) and "20000" in refused.message
    assert "BEGIN-t" in client.finish().text


@doors(Proxied)
def test_an_unreachable_upstream_is_reported_in_the_clients_format(client):
    client.door.stop_upstream()
    client.type("Hello.")
    with pytest.raises(Rejected, match=r"127\.0\.0\.1") as caught:
        client.ask()
    usual = client.fake.error(caught.value)
    assert caught.value.status == 502
    assert caught.value.body.keys() == usual.keys() - {"request_id"} and caught.value.body["error"] == usual["error"]


def test_a_refusal_that_passes_costs_no_cut(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.fake.script[:] = [fail(400, NO_HINT), "Done."]
    client.door.send(client.body())
    client.ask()
    assert client.visible == "bc" and client.sent.tags and not client.door.warnings


@pytest.mark.parametrize("status", [429, 529])
def test_a_cut_survives_a_failed_request_and_the_retry_is_the_same(client, status):
    client.explore("a", "b")
    client.snip("END-a")
    with pytest.raises(Rejected) as refused:
        client.ask(fail(status))
    failed = client.sent.raw
    client.ask(think(), call("Read"))
    assert refused.value.status == status and client.sent.raw == failed
    assert len(client.session.boundaries()) == 1


# Too large


@dialects(CHAT)
@doors(Proxied)
@pytest.mark.parametrize("server", OVERFLOWS)
def test_an_overflow_in_any_words_is_tried_smaller_and_seldom_comes_again(start, dialect, server):
    client = start(dialect.fake(window=20_000, overflow=server), auto=True)
    client.type("Read everything.")
    work(client, 40)
    assert 1 <= refusals(client) <= 6
    assert client.sent.tags and max(each.usage.prompt for each in client.fake.turns[-15:]) > 10_000


@dialects(CHAT)
@doors(Proxied, Streamed)
@pytest.mark.parametrize(
    ("status", "words"),
    [
        (502, "prompt is too long"),
        (503, "maximum context length exceeded"),
        (400, "upstream: bad request"),
        (400, "invalid_request_error: prompt exceeds the limit"),
    ],
)
def test_an_overflow_that_a_gateway_passes_on_is_tried_smaller(start, dialect, status, words):
    fake = dialect.fake(objects=lambda request: Rejected(words, status) if len(request.raw) > 60_000 else None)
    client = start(fake, auto=True)
    client.type("Read everything.")
    work(client, 12)
    assert refusals(client) and client.sent.tags


@pytest.mark.parametrize("limit", [{"most_bytes": 80_000}, {"window": 20_000, "overflow": "unexplained"}], ids=str)
def test_a_limit_that_is_never_named_is_found_and_outlasts_a_restart(start, dialect, limit):
    client = start(dialect.fake(**limit), auto=True)
    client.type("Read everything.")
    work(client, 20)
    found = refusals(client)
    client.door.restart()
    work(client, 15)
    assert 1 <= found <= 6 and refusals(client) <= 3 and client.sent.tags


@doors(Library, Proxied)
@pytest.mark.parametrize("server", ["llama.cpp", "responses", "unexplained"])
def test_a_history_that_arrives_at_several_times_the_window_is_answered(start, dialect, server):
    earlier, client = start(), start(dialect.fake(window=20_000, overflow=server), auto=True)
    earlier.type("Read everything.")
    work(earlier, 40)
    client.history = earlier.history
    work(client, 2)
    assert refusals(client) <= 8 and "END-file40" in client.sent.text


@doors(Proxied)
@pytest.mark.parametrize("window", [30_000, None])
def test_a_compaction_request_fits_even_when_the_log_is_gone(start, dialect, window):
    client = start(dialect.fake(window=30_000), auto=True, window=window)
    client.type("Read everything.")
    client.read_each(*range(30), size=9000)
    lose_the_log(client)
    client.fake.script[:] = ["We read it all."]
    reply = client.door.send(client.body(user(dialect.compaction_prompt)))
    refusals(client)
    assert "We read it all." in json.dumps(reply)
    assert "Read everything." in client.sent.text and "END-29" in client.sent.text


def raised_by_httpx(status, body):
    httpx.Response(status, json=body, request=httpx.Request("POST", "http://127.0.0.1/")).raise_for_status()


@doors(Library)
@pytest.mark.parametrize("refuse", [raised_by_httpx, lambda _, body: body], ids=["httpx", "inside a 200"])
def test_send_recovers_from_an_overflow_that_no_sdk_raises(start, dialect, refuse):
    client = start(dialect.fake(window=20_000, overflow="llama.cpp"), auto=True)

    def create(**request):
        try:
            return client.fake.respond(request)
        except Rejected as error:
            return refuse(error.status, error.body)

    client.door.send = lambda body: client.session.send(create, body)
    client.type("Read everything.")
    work(client, 20)
    assert refusals(client) == 1


@doors(Library)
def test_an_error_with_no_status_is_a_refusal_only_if_it_reads_as_one(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.session.prepare(client.body())
    for error in (TimeoutError(), TimeoutError("The request took too long"), httpx.ReadError("reset"), KeyError("x")):
        assert client.session.recover(error) is None
    assert client.session.recover(RuntimeError("cache_control: Extra inputs are not permitted"))


@doors(Library)
def test_a_rate_limit_that_an_http_client_raises_has_no_remedy(client):
    client.explore("a")
    client.session.prepare(client.body())
    with pytest.raises(httpx.HTTPStatusError) as caught:
        raised_by_httpx(429, {})
    assert client.session.recover(caught.value) is None


# What an error proves


def test_an_error_with_no_hint_is_repeated_unchanged_before_anything_is_given_up(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask(after=[fail(400, NO_HINT)])
    refused, repeated = client.fake.requests[-2:]
    assert repeated.raw == refused.raw and client.visible == "b" and not client.door.warnings


@doors(Library)
@pytest.mark.parametrize("window", [100_000, None])
@pytest.mark.parametrize("words", ["Could not allocate a context window, try again", OVERFLOWS["responses"]])
def test_a_passing_error_that_speaks_of_the_window_does_not_shrink_it_for_good(start, clock, window, words):
    client = start(auto=True, window=window)
    client.type("Read everything.")
    work(client, 6)
    size = client.sent.usage.prompt
    meet(client, fail(400, words))
    clock.advance(DAY)
    work(client, 25)
    assert max(each.usage.prompt for each in client.fake.turns) > 2.5 * size


@doors(Library, Proxied)
@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize("when", ["first", "after a snip", "later"])
def test_random_errors_end_neither_tags_nor_cuts(client, clock, times, when):
    client.type("Read everything.")
    if when != "first":
        work(client, 2)
        client.play(lambda request: call("snip", message_ids=[request.tag_of("END-file0")]))
        work(client, 2 if when == "later" else 0)
    meet(client, *[fail(400, "Failed to call a function. Please adjust your prompt.")] * times)
    if times == 2:  # a change was accepted after them, so that has to be tested again
        clock.advance(DAY)
        work(client, 25, size=300)
    assert snip_one(client)


@doors(Proxied)
@pytest.mark.parametrize("since", ["Read everything.", "END-file1"])
def test_what_one_conversation_learns_binds_no_other_that_opens_alike(start, dialect, since):
    client = start(fussy(dialect, lambda request: request.tags and since in request.text))
    client.door.switch_to(None)
    client.type("Read everything.")
    work(client, 4)
    assert refusals(client) and not client.sent.tags
    client.fake.objects = None
    other = Client(client.door, dialect)
    other.type("Read everything.")
    assert snip_one(other)


@doors(Proxied)
def test_one_conversations_window_is_not_that_of_another_that_opens_alike(start, dialect):
    client = start(dialect.fake(window=15_000), auto=True)
    client.door.switch_to(None)
    client.type("Read everything.")
    work(client, 12)
    assert refusals(client)
    client.fake.window = 1_000_000
    other = Client(client.door, dialect)
    other.type("Read everything.")
    work(other, 15)
    assert "BEGIN-file0 " in other.sent.text


@doors(Library, Proxied)
@pytest.mark.parametrize("change", ["another model", "time"])
def test_a_refusal_of_our_changes_holds_for_one_model_and_is_tested_again(start, dialect, clock, change):
    client = start(fussy(dialect, lambda request: results_in(request) and request.tags))
    client.type("Read everything.")
    work(client, 4)
    assert refusals(client) and not client.sent.tags
    client.fake.objects = None
    if change == "time":
        clock.advance(DAY)
        work(client, 25, size=300)
    else:
        client.head["model"] += "-mini"
    assert snip_one(client)


@doors(Library)
def test_a_window_that_was_learned_is_tested_again(start, dialect, clock):
    client = start(dialect.fake(window=15_000), auto=True)
    client.type("Read everything.")
    work(client, 12)
    assert refusals(client)
    client.fake.window = 1_000_000
    clock.advance(DAY)
    work(client, 60)
    assert max(each.usage.prompt for each in client.fake.turns) > 20_000


@doors(Library)
def test_a_server_that_goes_on_refusing_is_seldom_tested(start, dialect, clock):
    client = start(fussy(dialect, lambda request: results_in(request) and request.tags))
    client.type("Read everything.")
    for _ in range(80):
        clock.advance(20)
        work(client, 1, size=300)
    assert refusals(client) <= 12 and len(client.door.warnings) == 1


# What is relayed


@doors(Library, Proxied)
def test_errors_about_the_caller_or_the_content_are_relayed(client):
    client.explore("a", "b")
    client.snip("END-a")
    errors = [
        (401, "invalid x-api-key"),
        (403, "This key may not use a context window of that size."),
        (429, "Request too large: Limit 30000, Requested 41022. The input or output tokens must be reduced."),
        (400, "Output blocked by content filtering policy"),
        (400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
        (400, "Could not process image"),
        (400, "messages.3.content.0.image.source.base64: image exceeds 5 MB maximum: 5316852 bytes > 5242880 bytes"),
        (404, "The model `gpt-9` does not exist or you do not have access to it."),
        (400, "gpt-9 is not a valid model ID"),
        (400, "Unsupported parameter: 'temperature' is not supported with this model."),
        (400, "max_tokens: 99999 > 64000, which is the maximum allowed"),
        (400, "context_management: Extra inputs are not permitted"),
        (503, "The upstream is unavailable."),
        (400, "Unrecognized request argument supplied: top_k"),
        (400, "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing."),
    ]
    tries = {}
    for status, words in errors:
        before = len(client.fake.requests)
        with pytest.raises(Rejected) as refused:
            client.ask(after=[fail(status, words)] * 12)
        assert (refused.value.status, refused.value.message) == (status, words)
        tries[words] = len(client.fake.requests) - before
    # A filter or an image decoder may pass the same request a moment later, so those get one more try.
    assert [words for words in tries if tries[words] > (2 if re.search("filter|flagged|image", words) else 1)] == []
    client.ask()
    assert client.visible == "b" and client.sent.tags and not client.door.warnings


@doors(Proxied)
def test_the_refusal_of_a_request_that_we_left_alone_and_that_has_not_grown_is_relayed(start):
    client = start(auto=True)
    client.door.tools = []
    client.type("Read everything.")
    work(client, 4)
    client.rewind(2)
    before = len(client.fake.requests)
    with pytest.raises(Rejected, match="liking"):
        client.ask(after=[fail(400, NO_HINT)] * 12)
    assert [each.body for each in client.fake.requests[before:]] == [client.body()]


# The last resort


@doors(Proxied, OwnTools)
def test_the_last_resort_is_the_clients_own_request_byte_for_byte(start):
    client = start(auto=True)
    client.type("Read everything, s'il vous plaît.")
    work(client, 2)
    if client.door.own_tools:
        client.ask("Found it.", after=[call("recall", query="file0")])
        client.type("Go on.")
    else:
        assert snip_one(client)
    own = json.dumps(client.door.with_tools(client.body()), indent=1).encode() + b"\n"
    client.fake.objects = lambda request: None if request.raw == own else Rejected(NO_HINT)
    status, _, _ = post(client.door.url, client.fake.path, own, client.door.headers)
    assert refusals(client) <= 8 and status == 200 and client.sent.raw == own


@doors(Library, OwnTools)
def test_a_model_that_takes_no_tools_is_spared_ours(start, dialect):
    client = start(fussy(dialect, tool_names, "registry.ollama.ai/library/gemma3:4b does not support tools"))
    del client.head["tools"]
    for number in range(6):
        client.type(f"Question {number}.")
        asked = client.body()
        client.ask()
    assert refusals(client) <= 4 and client.sent.body == asked


@doors(OwnTools)
@pytest.mark.parametrize("stream", [False, True])
def test_a_hidden_leg_that_stays_refused_gives_way_to_the_clients_own_request(start, dialect, stream):
    client = start(fussy(dialect, results_in))
    client.type("Hello.")
    client.fake.script[:] = [["Let me look. ", call("recall", query="hello")], "Good morning."]
    own = client.body() | {"stream": stream}
    status, data, _ = post(client.door.url, client.fake.path, own, client.door.headers)
    assert 1 <= refusals(client) <= 4 and status == 200 and client.sent.body == own
    assert b"Good " in data and b"liking" not in data and b"recall" not in data
    client.history += dialect.said(client.sent.reply)
    client.type("Go on.")
    client.ask()
    assert client.sent.body == client.body() | {dialect.key: client.history[: client.starts[-1]]}


@doors(OwnTools)
@pytest.mark.parametrize(("status", "words"), [(400, OVERFLOWS["responses"]), (413, "Request too large")])
def test_a_request_that_only_our_additions_make_too_large_goes_without_them(start, dialect, status, words):
    client = start(auto=True)
    client.type(noise("prompt", 12_000))
    own = client.body()
    most = len(json.dumps(own)) + 100
    client.fake.objects = lambda request: Rejected(words, status) if len(request.raw) > most else None
    client.ask()
    assert refusals(client) == 1 and client.sent.body == own


@doors(OwnTools)
def test_words_that_a_refusal_quotes_from_the_request_are_no_hint(start, dialect):
    words = "[{'msg': 'Extra inputs are not permitted', 'input': {'messages': [{'content': 'Mind your safety.'}]}}]"
    client = start(fussy(dialect, tool_names, words))
    del client.head["tools"]
    client.type("Mind your safety.")
    client.ask()
    assert refusals(client) and not tool_names(client.sent)


# Thinking


@dialects(ANTHROPIC, GATEWAY)
@doors(Proxied, Streamed)
def test_thinking_that_is_bound_to_a_history_which_is_lost_is_left_out(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    lose_the_log(client)
    client.read_each("d", "e")
    assert "`anthropic-beta` header" in client.fake.rejections[0].message
    assert refusals(client) == 1 and client.sent.tags


def without_thinking(request):
    kinds = [[block["type"] for block in each["content"]] for each in request.messages if each["role"] == "assistant"]
    return Rejected(THINKING_MISSING) if any("tool_use" in each and "thinking" not in each for each in kinds) else None


@dialects(ANTHROPIC)
def test_a_server_that_wants_its_thinking_back_gets_it_and_cuts_go_on(start, dialect):
    client = start(dialect.fake(binds=False, objects=without_thinking))
    client.head["model"] = "deepseek-v4-pro"
    client.explore("a", "b", "c")
    client.snip("END-a")
    client.read("d")
    first = client.visible
    client.door.restart()
    client.snip("END-c")
    client.read("e")
    assert refusals(client) <= 1 and (first, client.visible) == ("bc", "bd")


# Usage and credentials


@doors(Library)
@pytest.mark.parametrize("times", [3, 0, 0.01, 100_000], ids=["summed", "zero", "tiny", "absurd"])
def test_one_odd_usage_report_moves_nothing(start, dialect, times):
    client = start(dialect.fake(window=40_000), auto=True, window=40_000)
    client.lifetime = "5m" if dialect.needs_breakpoints else None
    client.type("Read everything.")
    work(client, 9)
    client.play(report(int(times * client.sent.usage.prompt)), call("Read"), results=["Nothing."])
    work(client, 2)
    assert cuts_in(client.fake.requests) == []
    # It makes the prompt seem no smaller, either.
    work(client, 1, size=80_000)
    work(client, 1)
    assert not client.fake.rejections and not client.door.warnings


@dialects(CHAT)
@doors(Library, Proxied)
@pytest.mark.parametrize(
    ("key", "quoted"),
    [
        ("sk-proj-Dummy0Dummy1Dummy2Dummy3", "Bad request from {}."),
        ("dummy.Token-42", "Bad request. Headers: {{'authorization': 'Bearer {}'}}"),
        ("0123456789abcdef0123456789abcdef", "Upstream refused POST /chat?api-key={}&v=1"),
    ],
)
def test_a_credential_that_an_error_quotes_is_kept_nowhere(start, dialect, key, quoted, capfd, caplog):
    caplog.set_level("DEBUG", "ctxsnip")
    client = start(fussy(dialect, lambda request: results_in(request) and request.tags, quoted.format(key)))
    client.door.extra_headers = {"authorization": f"Bearer {key}"}
    client.type("Read everything.")
    work(client, 3)
    files = [each.read_text() for each in Path(client.door.store).rglob("*") if each.is_file()]
    assert refusals(client) and files and client.door.warnings
    assert not any(key in each for each in (*files, *client.door.warnings, caplog.text, *capfd.readouterr()))
