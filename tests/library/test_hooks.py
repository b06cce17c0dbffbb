"""Seeing cuts, choosing them, and forgetting a conversation."""

import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from ctxsnip import BadSetting, CtxsnipError, MemoryStore, Options, Session, read_options
from ctxsnip.cli.main import main
from ctxsnip.store.opening import open_store
from tests.fakes import Anthropic, Rejected, call, cuts_in, fail, think
from tests.harness import ANTHROPIC, CHAT, RESPONSES, Library, Proxied, client_through, dialects, noise, user


def test_on_cut_gets_each_cut_once_whoever_chose_it(tmp_path):
    cuts = []
    with client_through(Library, tmp_path, Anthropic(window=30_000), on_cut=cuts.append, auto=True) as client:
        client.explore("a", "b", "c")
        client.snip("END-a", force=True)
        client.ask()
        assert client.session.snip(ids=client.sent.tag_of("END-b"), dry_run=True).boundary and len(cuts) == 1
        client.session.snip(ids=client.sent.tag_of("END-b"))
        client.type("Go on.")
        while not client.fake.rejections:
            client.read(f"long{len(client.history)}", size=12_000)
        made = client.session.boundaries()
        client.door.restart()
        client.door.switch_to("fork")
        client.ask()
    assert [cut.trigger for cut in cuts[:2]] == ["model", "user"] and len(cuts) == len(made) > 2
    assert [(cut.reason, cut.tokens_freed) for cut in cuts] == [
        (each.snip_metadata.reason, each.snip_metadata.tokens_freed) for each in made
    ]
    assert all(cut.reason and cut.tokens_freed > 0 and cut.conversation == "talk" for cut in cuts)


def test_on_cut_may_use_the_session_from_any_thread(tmp_path):
    def undo(cut):
        with ThreadPoolExecutor(1) as other:
            other.submit(client.session.undo, cut.id).result(60)

    with client_through(Library, tmp_path, on_cut=undo) as client:
        client.explore("a", "b")
        client.snip("END-a")
        client.finish()
        assert client.visible == "b"
        client.ask()
        assert client.visible == "ab" and not client.session.warnings and not client.fake.rejections


def test_an_on_cut_that_fails_breaks_nothing(tmp_path):
    with client_through(Library, tmp_path, on_cut=lambda cut: 1 / 0) as client:
        client.explore("a", "b")
        client.snip("END-a")
        client.ask()
        (warning,) = client.session.warnings
        assert client.visible == "b" and "`on_cut` raised ZeroDivisionError" in warning


@pytest.mark.parametrize("door", [Library, Proxied])
def test_the_logger_and_opentelemetry_get_each_cut_and_no_text(door, tmp_path, caplog, monkeypatch):
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    tracing, spans, counts = TracerProvider(), InMemorySpanExporter(), InMemoryMetricReader()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    # The global providers can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer", tracing.get_tracer)
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([counts]).get_meter)
    caplog.set_level(logging.INFO, "ctxsnip")
    with client_through(door, tmp_path) as client:
        client.explore("secret", "b")
        client.snip("END-secret")
        client.ask()
        freed = client.session.boundaries()[0].snip_metadata.tokens_freed

    (record,), (span,) = [each for each in caplog.records if each.name == "ctxsnip"], spans.get_finished_spans()
    assert record.ctxsnip_cut.tokens_freed == span.attributes["ctxsnip.tokens_freed"] == freed
    assert span.name == "ctxsnip.cut" and span.attributes["ctxsnip.reason"] in record.message
    measured = counts.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert {each.name: each.data.data_points[0].value for each in measured} == {
        "ctxsnip.cuts": 1,
        "ctxsnip.tokens_freed": freed,
    }
    assert "secret" not in f"{vars(record)} {dict(span.attributes)}"


def test_a_cut_does_not_load_opentelemetry():
    program = """
import sys
from ctxsnip import Session
session = Session(store=":memory:", on_cut=print)
said = [{"role": role, "content": "word " * 500} for role in ("user", "assistant") * 3]
session.prepare(model="m", messages=said[:-1])
session.snip(ids=session.records()[2].id)
assert "opentelemetry" not in sys.modules
"""
    assert "Cut " in subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout


def test_a_session_gives_its_saving_and_why_it_makes_no_cut_as_status_does(tmp_path):
    with client_through(Library, tmp_path, auto=True) as client:
        client.explore("a", "b", "c")
        session = client.session
        assert session.outlook().why in CliRunner().invoke(main, ["status", "-v", "--store", str(tmp_path)]).output
        session.snip(ids=client.sent.tag_of("END-a"))
        client.read_each("d", "e", "f")
        shown = CliRunner().invoke(main, ["status", "--json", "--store", str(tmp_path)]).output
        assert session.totals().tokens_saved > 0 and f'"tokens_saved": {session.totals().tokens_saved}' in shown
        assert session.pause() and "paused" in session.outlook().why and session.pause(False)
        assert session.pin("b").files


def all_but_two_reads(prompt):
    reads = [each for each in prompt.rounds if each.tools == ["Read"]]
    return reads[:-2] if len(reads) >= 5 else []


@dialects(ANTHROPIC, RESPONSES, CHAT)
def test_a_policy_of_ones_own_chooses_the_cuts_and_each_gets_its_notice(dialect, tmp_path):
    cuts = []
    options = {"auto": True, "policy": all_but_two_reads, "on_cut": cuts.append}
    with client_through(Library, tmp_path, dialect=dialect, **options) as client:
        client.type("Go.")
        client.run("other", noise("other"))
        client.read_each(*"abcdef")
        client.finish()
        assert client.visible == "def" and "BEGIN-other" in client.sent.text
        assert "Removed by ctxsnip" in client.sent.text and noise("a") in client.recall(query="BEGIN-a")
        assert client.session.outlook().why == "the policy all_but_two_reads chose nothing"
        client.read_each(*"ghijklmnop")
        assert len(cuts_in(client.fake.requests)) == len(cuts) <= 5
        assert "all_but_two_reads" in cuts[0].reason and not client.fake.rejections


def test_a_policy_sees_what_may_go_and_nothing_that_is_kept(tmp_path):
    seen = []

    def look(prompt):
        seen[:] = [(r.id, r.age, r.calls[0].arguments, r.results[0].text, r.tokens > 500) for r in prompt.rounds]

    with client_through(Library, tmp_path, auto=True, policy=look, keep_tools=["rules"]) as client:
        client.explore("a", "b")
        client.run("rules", noise("rules"))
        client.session.pin(client.sent.tag_of("END-a"))
        client.read("c")
        client.ask()
        assert seen == [(client.sent.tag_of("END-b"), 2, {"file_path": "b"}, noise("b"), True)]


@pytest.mark.parametrize("policy", [lambda prompt: 1 / 0, lambda prompt: ["abc"], lambda prompt: 3, lambda prompt: []])
def test_whatever_a_policy_does_the_prompt_stays_inside_the_window(policy, tmp_path):
    with client_through(Library, tmp_path, Anthropic(window=30_000), auto=True, policy=policy, window=30_000) as client:
        client.type("Go.")
        client.read_each(*"abcdefghijklmn", size=12_000)
        assert not client.fake.rejections and client.session.boundaries()
        assert all("`policy`" in each for each in client.session.warnings)


def test_forget_leaves_nothing_and_spares_other_conversations(store):
    with client_through(Library, store) as other, client_through(Library, store) as client:
        other.door.switch_to("other")
        other.explore("x")
        logs = open_store(store)
        before = _everything(logs)
        client.explore("a", "b")
        client.snip("END-a")
        client.ask()
        assert client.session.forget() == ["talk"]
        assert _everything(logs) == before
        assert client.session.history() == [] and client.session.forget() == []
        assert "BEGIN-a" not in client.session.recall(query="BEGIN-a").replace('"BEGIN-a"', "")
        assert _everything(logs) == before

        client.type("Once more.")
        client.ask()
        assert client.visible == "ab" and not client.fake.rejections and not client.session.warnings


def _everything(logs):
    if folder := getattr(logs, "folder", None):
        return sorted(Path(folder).rglob("*"))
    return [logs._rows(f"SELECT count(*) FROM ctxsnip_{table}", 1000) for table in ("logs", "lines", "labels")]


def test_a_headless_session_that_has_forgotten_does_not_log_it_again():
    session = Session(store=(store := MemoryStore()), headless=True)
    session.add(user("A secret."), {"role": "assistant", "content": "Yes."})
    session.forget()
    assert store.listing() == [] and store._labels == {}
    session.add(user("Hello."))
    assert session.history() == [user("Hello.")]


@dialects(ANTHROPIC, RESPONSES, CHAT)
def test_a_headless_session_takes_no_result_of_a_call_that_it_has_forgotten(dialect):
    fake = dialect.fake([call("Read", file_path="a")])
    session = Session(store=":memory:", dialect=dialect.name, headless=True)
    session.add(user("Forget me."))
    (made,) = dialect.calls(dialect.said(session.send(lambda **sent: fake.respond(sent), dialect.head())))
    session.forget()
    with pytest.raises(CtxsnipError, match="forgotten"):
        session.add(*dialect.answers([dialect.result(made, "Done.")]))
    session.add(user("Hello."))
    session.send(lambda **sent: fake.respond(sent), dialect.head())
    assert not fake.rejections


@dialects(ANTHROPIC, RESPONSES, CHAT)
def test_a_headless_session_keeps_the_reply_during_which_another_deleted_its_log(dialect, tmp_path):
    fake, session = dialect.fake(), Session("job", store=tmp_path, dialect=dialect.name, headless=True, auto=False)

    def step(name, meanwhile=lambda: None):
        fake.then(lambda _: (meanwhile(), [think(), call("Read", file_path=name)])[1])
        (made,) = dialect.calls(dialect.said(session.send(lambda **sent: fake.respond(sent), dialect.head())))
        session.add(*dialect.answers([dialect.result(made, noise(name))]))

    session.add(user("Go."))
    for name in "abc":
        step(name)
    session.snip(ids=[fake.last.tag_of("BEGIN-a")])
    step("d")
    step("e", Session("job", store=tmp_path).forget)
    for name in "fg":
        step(name)
    assert "BEGIN-e" in fake.last.text and not fake.rejections and not session.warnings


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("in_mid_reply", [False, True])
@pytest.mark.parametrize("made", [call("recall", query="a secret"), call("snip", message_ids=["abc123"])])
def test_a_call_that_is_run_after_forget_gets_a_result_and_starts_no_log(made, in_mid_reply, elsewhere, tmp_path):
    with client_through(Library, tmp_path, auto=True) as client:

        def forget():
            return (Session("talk", store=tmp_path) if elsewhere else client.session).forget()

        client.explore("a")
        (asked,) = client.ask(lambda _: (in_mid_reply and forget(), made)[1])
        assert in_mid_reply or forget()
        client.answer(client.session.execute(asked))
        assert open_store(tmp_path).listing() == []
        client.ask()
        assert not client.fake.rejections and not client.session.warnings


@pytest.mark.parametrize("in_mid_reply", [False, True])
def test_a_call_from_before_forget_puts_nothing_into_the_next_log(in_mid_reply, tmp_path):
    with client_through(Library, tmp_path, auto=True) as client:
        client.explore("a")
        (asked,) = client.ask(lambda _: (in_mid_reply and client.session.forget(), call("recall", query="a secret"))[1])
        assert in_mid_reply or client.session.forget()
        client.history.clear()
        client.type("Something else.")
        client.ask()
        assert "nothing was done" in str(client.session.execute(asked))
        (log,) = tmp_path.glob("*.jsonl")
        assert "a secret" not in log.read_text()


def test_a_refusal_that_comes_after_forget_starts_no_log(tmp_path):
    with client_through(Library, tmp_path, auto=True) as client:
        client.explore("a", "b", "c")
        with pytest.raises(Rejected):
            client.ask(after=[lambda _: client.session.forget() and fail(400, "prompt is too long")])
        assert open_store(tmp_path).listing() == []


def test_a_summary_that_is_ready_after_forget_is_not_stored(tmp_path):
    started, forgotten = threading.Event(), threading.Event()

    def summarise(_):
        started.set()
        forgotten.wait(60)
        return "THE-SUMMARY"

    with client_through(Library, tmp_path, window=30_000, summarise=summarise) as client:
        while not started.wait(0.01):
            client.type("Go on.")
            client.ask(think(), noise(len(client.history)))
        client.session.forget()
        client.session.prepare(model="m", messages=[user("Hello.")])
        forgotten.set()
        for thread in threading.enumerate():
            if thread.name == "ctxsnip-summary":
                thread.join(60)
        assert "THE-SUMMARY" not in str(client.session.log())


def test_settings_files_are_read_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".ctxsnip.toml").write_text("shadow = true")
    request = {"model": "m", "messages": [user("Hi")]}
    assert Session(store=":memory:").prepare(request) != request
    assert Session(store=":memory:", options=read_options()).prepare(request) == request


def test_names_may_come_from_a_generator():
    assert Options(keep_tools=(name for name in "ab")).keep_tools == ("a", "b")


async def later(_):
    pass


BAD = [
    ("budgt", 5000),
    ("budget", "8k"),
    ("tool_kinds", {"search_*": "reads"}),
    ("store", 3),
    ("store", __file__),
    ("project", 3),
    ("on_cut", "print"),
    ("on_cut", later),
    ("on_cut", lambda: None),
    ("redact", later),
    ("policy", "lean"),
    ("summarise", True),
    ("clock", lambda: "noon"),
]


@pytest.mark.parametrize(
    ("name", "value"), [*BAD, ("options", {"auto": False}), ("headless", "no"), ("name", 7), ("dialect", "openai")]
)
def test_a_bad_setting_is_named_at_once(name, value):
    with pytest.raises(BadSetting, match=name):
        Session(**{name: value})


def test_a_file_in_the_home_folder_is_no_store(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "logs.db").touch()
    with pytest.raises(BadSetting, match="is a file"):
        Session(store="~/logs.db")
