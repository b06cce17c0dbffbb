"""`ctxsnip doctor --live` keeps to its cost, blames only what broke, and names a setting that avoids it."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from ctxsnip.cli.main import main
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.clients import live_fakes as odd
from tests.clients.live_fakes import idle, refusing, willing
from tests.clients.machine import CTXSNIP, log_in_to_chatgpt
from tests.clients.test_doctor import always
from tests.clients.test_opencode import custom
from tests.fakes import (
    Anthropic,
    Chat,
    Clock,
    Rejected,
    Responses,
    Usage,
    call,
    cuts_in,
    drop,
    fail,
    serve,
    stall,
    stop,
    think,
)
from tests.harness import ANTHROPIC, PAUSE, RESPONSES, Agent, Library, client_through, lifetimes_in

KEY = "dummy-key"
OPUS = "claude-opus-5-6"
MESSAGES = ("anthropic", f"--model={OPUS}")
RESPONSES_API = ("openai", "--responses", "--model=gpt-5.5")
CHAT_API = ("openai", "--model=gpt-5.5")
ACCEPTED = {"tags", "nudge", "cut"}
EVERY = {*ACCEPTED, "breakpoints", "thinking", "cache", "hour", "hour_price"}


@pytest.fixture
def doctor(machine, monkeypatch):
    def run(*args, status=0, **env):
        keys = {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}
        monkeypatch.setattr("os.environ", {**machine.env, "PATH": str(machine.bin), **keys, **env})
        monkeypatch.chdir(machine.project)
        done = CliRunner().invoke(main, ["doctor", "--live", *args], catch_exceptions=False)
        assert done.exit_code == status, done.output
        assert KEY not in done.output
        assert {each.name for each in machine.state.rglob("*")} <= {"config.toml"}
        return done

    return run


@pytest.fixture
def live(doctor):
    """Return the report on a fake."""

    def run(fake, *args, status=0, late_errors=False):
        with serve(fake) as server:
            server.late_errors = late_errors
            return json.loads(doctor(*args, "--upstream", server.url, "--yes", "--json", status=status).stdout)

    return run


def those(state, report):
    return {name for name, each in report["beliefs"].items() if each["state"] == state}


def deeds(report):
    return {name for name, each in report["model_did"].items() if each["did"]}


def number_in(text):
    return int(re.sub(r"\D", "", text))


@pytest.mark.parametrize(
    ("kind", "rules", "args", "held"),
    [
        (Anthropic, {}, MESSAGES, EVERY),
        (Anthropic, {}, ("anthropic", "--model=claude-sonnet-4-6"), EVERY),
        (Responses, {}, RESPONSES_API, {*ACCEPTED, "thinking", "cache"}),
        (Responses, {}, (*RESPONSES_API, "--model=gpt-5.6"), {*ACCEPTED, "thinking"}),
        (Chat, {}, CHAT_API, {*ACCEPTED, "cache"}),
        (Chat, {"deepseek": True}, ("openai", "--model=deepseek-chat"), {*ACCEPTED, "thinking", "cache"}),
        (Chat, {"gemini": True, "cache": "none"}, CHAT_API, ACCEPTED),
        (Chat, {"alternation": "mistral", "cache": "none"}, CHAT_API, ACCEPTED),
        (Chat, {"claude": True}, ("openai", f"--model=anthropic/{OPUS}"), {*ACCEPTED, "thinking"}),
    ],
)
def test_a_sound_provider_refuses_nothing_and_a_willing_model_snips_recalls_and_answers(live, kind, rules, args, held):
    fake = kind(willing, key=KEY, **rules)

    report = live(fake, *args)

    assert those("held", report) == held
    assert those("not applicable", report) == EVERY - held
    assert deeds(report) == {"snipped", "recalled", "answered"}
    assert not fake.rejections
    assert f" {len(fake.turns[1].tags)} tags" in report["beliefs"]["tags"]["evidence"]
    assert "The largest old steps" in fake.turns[2].text
    cut = fake.turns[3]
    assert "Removed by ctxsnip" in cut.text
    assert "Tromso, seal" not in cut.text


@pytest.mark.parametrize(("kind", "args"), [(Anthropic, MESSAGES), (Responses, RESPONSES_API), (Chat, CHAT_API)])
@pytest.mark.parametrize(
    "model",
    [idle, lambda _: call("read", path="x"), lambda _: call("snip", from_="x"), lambda _: [think(), stop("length")]],
    ids=["idle", "only reads", "only snips in vain", "cut short"],
)
def test_a_model_that_does_not_play_along_fails_nothing_and_the_cut_is_still_tried(live, kind, args, model):
    fake = kind(model)

    report = live(fake, *args)

    assert those("held", report) >= {*ACCEPTED, "cache"}
    assert report["model_did"].keys() - deeds(report) == {"snipped", "recalled", "answered"}
    assert "Tromso, seal" not in fake.turns[3].text
    assert not fake.rejections


def test_a_model_with_manual_thinking_is_found_out_and_keeps_the_thinking_of_its_turn(live):
    fake = Anthropic(willing, objects=refusing("adaptive", "adaptive thinking is not supported on this model"))

    assert those("held", live(fake, *MESSAGES)) == EVERY
    assert len(fake.rejections) == 1
    assert fake.last.body["thinking"]["budget_tokens"] < fake.last.body["max_tokens"]


OLD = ("anthropic", "--model=claude-sonnet-4-6")
NO_TTL = "messages.0.content.0.cache_control.ttl: Extra inputs are not permitted"
# The belief, the setting that avoids it, what doctor is given, and the provider.
BREAKS = {
    "tags": ("tags", "shadow = true", MESSAGES, lambda: Anthropic(willing, objects=refusing(r"\[id:(?!x\])"))),
    "nudge": ("nudge", "shadow = true", CHAT_API, lambda: Chat(willing, objects=refusing("largest old steps"))),
    "notice": ("cut", "shadow = true", MESSAGES, lambda: Anthropic(willing, objects=refusing("Removed by ctxsnip"))),
    "breakpoints": ("breakpoints", "auto = false", MESSAGES, lambda: Anthropic(idle, objects=odd.with_one_breakpoint)),
    "binds": ("thinking", 'thinking = "drop"', OLD, lambda: odd.BindsEveryModel(willing)),
    "wants it back": ("thinking", 'thinking = "keep"', MESSAGES, lambda: odd.WantsThinkingBack(willing)),
    "reasoning": ("thinking", "shadow = true", RESPONSES_API, lambda: odd.BindsReasoning(willing)),
    "cache": ("cache", "auto = false", MESSAGES, lambda: odd.forgetting_at_a_cut(Anthropic)(willing)),
    "chat's cache": ("cache", "auto = false", CHAT_API, lambda: odd.forgetting_at_a_cut(Chat)(idle)),
    "hour": ("hour", "hour_cache = false", MESSAGES, lambda: Anthropic(willing, objects=refusing('"ttl"', NO_TTL))),
    "hour's price": ("hour_price", "hour_cache = false", MESSAGES, lambda: odd.DropsTheHour(willing)),
}


@pytest.mark.parametrize(("belief", "setting", "args", "make"), BREAKS.values(), ids=BREAKS)
def test_each_broken_belief_is_named_alone_and_its_setting_in_a_file_ends_it(
    live, machine, belief, setting, args, make
):
    report = live(make(), *args, status=1)

    assert those("broken", report) == {belief}
    assert report["beliefs"][belief]["setting"] == setting

    machine.write(machine.state / "config.toml", setting)
    assert not those("broken", live(fake := make(), *args))
    assert not fake.rejections


def long_work(folder, fake, dialect, model, **options):
    """Work with pauses, in a window that brings nudges and cuts. Return the fake."""
    clock = fake._cache._clock = Clock()
    with client_through(Library, folder, fake, dialect=dialect, clock=clock, **{"auto": True, **options}) as client:
        agent = Agent(client.door, dialect, clock)
        agent.head["model"] = model
        for _ in range(4):
            agent.work(12)
            agent.ask(think(), "Done.")
            clock.advance(PAUSE)
            agent.type("Go on.")
    return fake


@pytest.mark.parametrize("name", ["tags", "notice", "breakpoints", "binds", "wants it back", "reasoning", "hour"])
def test_the_setting_avoids_the_refusal_in_a_long_conversation_too(tmp_path, name):
    _, setting, args, make = BREAKS[name]
    dialect, model = RESPONSES if "--responses" in args else ANTHROPIC, args[-1].removeprefix("--model=")

    def refusals(folder, **options):
        fake = make()
        fake.script = []
        if name == "breakpoints":  # this agent has one on its system prompt too
            fake.objects = lambda request: Rejected("cache_control") if len(lifetimes_in(request.body)) > 2 else None
        return long_work(tmp_path / folder, fake, dialect, model, window=80_000, **options).rejections

    assert refusals("without")
    assert not refusals("with", **tomllib.loads(setting))


def test_the_setting_ends_what_a_cache_that_misleads_would_cost_in_a_long_conversation(tmp_path):
    def turns(folder, fake, **options):
        return long_work(tmp_path / folder, fake, ANTHROPIC, OPUS, **options).turns

    def asks_the_hour(requests):
        return any("1h" in lifetimes_in(each.body) for each in requests)

    forgetful = odd.forgetting_at_a_cut(Anthropic)
    assert cuts_in(turns("a", forgetful()))
    assert not cuts_in(turns("b", forgetful(), **tomllib.loads(BREAKS["cache"][1])))
    assert asks_the_hour(turns("c", odd.DropsTheHour()))
    assert not asks_the_hour(turns("d", odd.DropsTheHour(), **tomllib.loads(BREAKS["hour's price"][1])))


def test_a_broken_belief_is_printed_with_the_providers_words_and_the_setting(doctor):
    with serve(BREAKS["hour"][3]()) as server:
        said = doctor(*MESSAGES, "--yes", status=1, ANTHROPIC_BASE_URL=server.url).output

    assert re.search(r"broken +The one-hour cache is accepted. Refused twice \(400\)", said)
    assert NO_TTL in said
    assert "`hour_cache = false`" in said
    assert re.search(r"yes +Did it snip when nudged", said)


def test_a_refusal_inside_a_200_breaks_a_belief_too(live):
    assert those("broken", live(BREAKS["hour"][3](), *MESSAGES, status=1, late_errors=True)) == {"hour"}


def from_request(number, turn, *, only=False):
    """A willing model, until this request."""
    seen = []

    def model(request):
        seen.append(request)
        return turn if len(seen) == number or (len(seen) > number and not only) else willing(request)

    return model


@pytest.mark.parametrize(
    ("turn", "reason"),
    [
        (fail(401), "refuses the key"),
        (fail(403), "refuses the request"),
        (fail(429), "Try again later"),
        (fail(529), "Try again later"),
        (fail(400, "Your credit balance is too low."), "refuses the request"),
        (fail(400, "prompt is too long: 9000 tokens > 8192 maximum"), "does not fit"),
        (fail(400), "not for a change of ours"),
        (drop(), "cannot be reached"),
    ],
)
def test_trouble_that_begins_at_the_cut_breaks_no_belief(live, turn, reason):
    report = live(Anthropic(from_request(4, turn)), *MESSAGES, status=3)

    assert reason in report["stopped"]
    assert those("held", report) == {"tags", "breakpoints", "nudge"}
    assert those("not tried", report) == EVERY - those("held", report)


def test_ctrl_c_reports_what_was_found_and_spent_and_breaks_no_belief(machine):
    gate = stall()
    with serve(Anthropic(from_request(4, [gate, "Ok."]))) as server:
        # A test run in the background would hand on that it ignores the signal.
        start = (
            "import signal as s; s.signal(s.SIGINT, s.default_int_handler); from ctxsnip.cli.main import main; main()"
        )
        command = [CTXSNIP[0], "-c", start, "doctor", *MESSAGES, "--live", "--yes", "--json", "--upstream", server.url]
        with subprocess.Popen(command, env=machine.env, cwd=machine.project, stdout=subprocess.PIPE) as process:
            assert gate.reached.wait(120)
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=120)[0]

    assert process.returncode == 3
    report = json.loads(said)
    assert ("interrupted" in report["stopped"], report["requests"]) == (True, 4)
    assert those("held", report) == {"tags", "breakpoints", "nudge"}
    assert 0 < number_in(report["spent"]) <= number_in(report["limit"])


def test_a_server_that_takes_too_long_is_named_as_slow(live, monkeypatch):
    monkeypatch.setattr("ctxsnip.clients.doctor.live.line._PATIENCE", 0.01)
    assert "took over" in live(Anthropic([[stall(), "Ok."]]), *MESSAGES, status=3)["stopped"]


def test_a_request_that_never_left_costs_nothing(doctor):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        upstream = f"--upstream=http://127.0.0.1:{deaf.getsockname()[1]}"
        report = json.loads(doctor(*MESSAGES, upstream, "--yes", "--json", status=3).stdout)

    assert (report["requests"], number_in(report["spent"])) == (0, 0)


@pytest.mark.parametrize(
    ("args", "empty"), [(CHAT_API, {"choices": []}), (MESSAGES, {"content": []}), (RESPONSES_API, {"output": []})]
)
def test_an_answer_with_nothing_in_it_proves_no_belief(doctor, args, empty):
    with always(200, "application/json", json.dumps(empty)) as url:
        report = json.loads(doctor(*args, "--upstream", url, "--yes", "--json", status=3).stdout)

    assert those("not tried", report) == EVERY


def test_the_advice_after_a_refusal_names_no_command_that_would_take_the_key_elsewhere(doctor):
    with serve(Anthropic(willing, key="another")) as server:
        refused = doctor(*MESSAGES, "--upstream", server.url, "--yes", status=3).output
        unsound = doctor(*MESSAGES, "--upstream", server.url, "--yes", status=3, ANTHROPIC_API_KEY="a\nb").output

    for said in (refused, unsound):
        assert ("the same command" in said, "ctxsnip doctor" in said) == (True, False)


def test_a_stream_that_fails_after_it_has_begun_is_no_refusal_and_is_paid_for(doctor):
    events = [{"choices": [{"delta": {"content": "O"}}]}, {"error": {"message": "Invalid state."}}]
    with always(200, "text/event-stream", "".join(f"data: {json.dumps(each)}\n\n" for each in events)) as url:
        report = json.loads(doctor(*CHAT_API, "--yes", "--json", status=3, OPENAI_BASE_URL=url).stdout)

    assert ("broke off" in report["stopped"], report["requests"]) == (True, 1)
    assert number_in(report["spent"]) > 0


def test_one_refusal_or_one_miss_by_chance_breaks_no_belief(live):
    assert those("held", live(Anthropic(from_request(4, fail(400), only=True)), *MESSAGES)) == EVERY
    cache = live(odd.forgetting_at_a_cut(Anthropic, misses=1)(willing), *MESSAGES)["beliefs"]["cache"]
    assert (cache["state"], "0 and then" in cache["evidence"]) == ("held", True)


def test_a_proxy_of_ours_is_not_tried_since_it_would_mend_and_log(doctor):
    fake = BREAKS["hour"][3]()
    with serve(fake) as server, running(ProxyConfig(upstream=server.url, store=":memory:")) as proxy:
        assert "--upstream" in doctor(*MESSAGES, "--yes", status=3, ANTHROPIC_BASE_URL=proxy.url).output
    assert not fake.requests


class Dearest(Anthropic):
    """A token for each byte, all of them written to the cache, and replies as long as they may be."""

    def _use_cache(self, request, state):
        return Usage(len(request.raw), 0, (("1h" if "1h" in lifetimes_in(request.body) else "5m", len(request.raw)),))

    def _reply(self, request, state):
        reply = super()._reply(request, state)
        reply["usage"]["output_tokens"] = request.usage.output = request.body["max_tokens"]
        return reply


def test_the_dearest_provider_stays_within_the_stated_cost_whatever_price_a_project_claims(live, machine):
    machine.write(machine.project / ".ctxsnip.toml", "prices = {input = 0.001}")
    fake = Dearest(willing)

    report = live(fake, "anthropic", "--model=claude-sonnet-4-6", status=3)

    cents = sum(each.usage.cost() for each in fake.turns) * 3 / 1e4
    assert 0.7 * number_in(report["limit"]) < cents <= number_in(report["spent"]) <= number_in(report["limit"])
    assert "limit" in report["stopped"]
    assert those("held", report) >= ACCEPTED


def test_with_no_price_the_limit_is_in_tokens_and_with_no_usage_the_worst_is_counted(live):
    fake = odd.Silent(idle)

    report = live(fake, "openai", "--model=mine")

    assert report["limit"].endswith(" tokens")
    most = sum(len(each.raw) + each.body["max_tokens"] for each in fake.turns)
    assert most <= number_in(report["spent"]) <= number_in(report["limit"])
    assert those("held", report) == ACCEPTED
    assert live(Chat(idle), "openai", "--model=mine", "--price=input=1")["limit"].endswith(" tokens")
    assert live(Chat(idle), "openai", "--model=mine", "--price=input=1,output=9")["limit"].endswith(" cents")
    assert live(Chat(idle), "openai", "--model=openai/gpt-5.5:online")["limit"].endswith(" tokens")


def test_a_server_that_ignores_the_limit_on_replies_gets_no_second_request(live):
    fake = Chat(lambda _: "word " * 3000)
    assert "ignores the limit" in live(fake, *CHAT_API, status=3)["stopped"]
    assert len(fake.requests) == 1


def reporting(kind, change):
    class Reporting(kind):
        def _reply(self, request, state):
            reply = super()._reply(request, state)
            return reply | {"usage": reply["usage"] | change(reply["usage"])}

    return Reporting(willing)


def test_reasoning_that_only_the_total_shows_is_paid_for_and_a_report_of_nothing_is_not_free(live):
    report = live(reporting(Chat, lambda usage: {"total_tokens": usage["total_tokens"] + 9000}), *CHAT_API, status=3)
    assert ("ignores the limit" in report["stopped"], report["requests"]) == (True, 1)
    report = live(reporting(Anthropic, lambda usage: dict.fromkeys(usage, 0)), *MESSAGES, status=3)
    assert number_in(report["limit"]) / 2 < number_in(report["spent"]) <= number_in(report["limit"])


def test_what_a_provider_does_not_tell_or_is_too_short_to_cache_is_not_broken(live):
    zeros = {"cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}}
    assert those("not applicable", live(reporting(Anthropic, lambda _: zeros), *MESSAGES)) == {"hour_price"}
    assert those("not applicable", live(Anthropic(willing, min_cached=4096), *MESSAGES)) == {"cache"}


def test_nothing_at_all_is_sent_without_a_yes(doctor, machine):
    fake = Anthropic(willing)
    with serve(fake) as server:
        env = {**machine.env, "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}

        def at_a_terminal(answer):
            keyboard, terminal = pty.openpty()
            os.write(keyboard, answer)
            try:
                command = [*CTXSNIP, "doctor", "--live", *MESSAGES]
                return subprocess.run(command, env=env, stdin=terminal, capture_output=True, text=True, timeout=120)
            finally:
                os.close(keyboard)
                os.close(terminal)

        assert re.search(r"at most \d+ cents.*add --yes", doctor(*MESSAGES, status=3, **env).output, re.DOTALL)
        assert at_a_terminal(b"\n").returncode == at_a_terminal(b"\x04").returncode == 3
        assert not (fake.requests or server.others or server.asked)
        agreed = at_a_terminal(b"y\n")

    assert (agreed.returncode, "Go ahead?" in agreed.stderr) == (0, True)


@pytest.mark.parametrize("status", [400, 401])
def test_the_json_holds_nothing_private(doctor, machine, status):
    model, private = (
        f"{machine.home}/models/acme-tuned.gguf",
        ("acme", "hunter2", "127.0.0.1", str(machine.home.parent)),
    )
    words = f"{KEY} may not use {model} at http://gw.acme.internal"
    with serve(Chat(willing, objects=refusing("Removed by", words, status))) as server:
        url = server.url.replace("//", "//acme:hunter2@") + "/acme/v1?tenant=acme"
        check = ("openai", f"--model={model}", "--yes", "--json")
        said = [doctor(*check, status=1 if status == 400 else 3, OPENAI_BASE_URL=url).output]
    said += [doctor(*check, status=3, OPENAI_BASE_URL=each).output for each in (url, "acme")]
    said.append(doctor(*check[:2], "--json", status=3, OPENAI_BASE_URL="https://gw.acme.internal/v1").output)

    assert [each for each in private if each in "".join(said)] == []
    assert '"stopped": "The provider cannot be reached."' in said[1]


@pytest.mark.parametrize(
    "env",
    [
        {"ANTHROPIC_AUTH_TOKEN": "sk-ant-oat01-dummy", "ANTHROPIC_BASE_URL": "https://gateway.invalid"},
        {"ANTHROPIC_BASE_URL": "https://plans.invalid/coding"},
    ],
)
def test_a_subscription_in_a_programs_variables_is_not_even_offered_the_check(doctor, env):
    assert "subscription" in doctor(*MESSAGES, status=3, **env).output


def test_claude_code_is_tried_with_its_own_key_model_and_settings_but_never_with_a_login(claude):
    fake = Anthropic(willing, key=KEY)
    with serve(fake) as server:
        check, env = (
            ("doctor", "--live", "--yes", "--json"),
            {"ANTHROPIC_BASE_URL": server.url, "PATH": str(claude.bin)},
        )
        login = claude.ctxsnip(*check, status=3, ANTHROPIC_API_KEY=None, CLAUDE_CODE_OAUTH_TOKEN="dummy-login", **env)
        assert "subscription" in login.stdout
        assert not (fake.requests or server.others)
        report = json.loads(claude.ctxsnip(*check, **env).stdout)

    assert those("held", report) == EVERY
    assert deeds(report) == {"snipped", "recalled", "answered"}
    assert (fake.last.body["stream"], fake.last.body["model"]) == (True, report["model"])
    assert str(claude.project) not in "".join(each.raw.decode() for each in fake.requests)
    assert not claude.logs


def test_codex_is_tried_with_its_key_but_never_with_a_login(codex):
    fake = Responses(willing, key=KEY)
    with serve(fake) as server:
        codex.configure(f'model = "gpt-5.5"\nopenai_base_url = "{server.url}/v1"\nchatgpt_base_url = "{server.url}/"')
        report = json.loads(codex.ctxsnip("doctor", "codex", "--live", "--yes", "--json").stdout)
        log_in_to_chatgpt(codex)
        assert "subscription" in codex.ctxsnip("doctor", "codex", "--live", "--yes", status=3).stdout

    assert those("held", report) == {*ACCEPTED, "thinking", "cache"}
    assert len(fake.requests) == report["requests"]


def test_opencode_is_tried_with_the_breakpoints_that_it_sets_for_claude_behind_a_gateway(opencode):
    fake = Chat(willing, key=KEY, claude=True)
    with serve(fake) as server:
        provider = {**custom("", ""), "options": {"baseURL": f"{server.url}/v1", "apiKey": KEY}, "models": {OPUS: {}}}
        opencode.write(opencode.project / "opencode.json", {"model": f"lab/{OPUS}", "provider": {"lab": provider}})
        report = json.loads(opencode.ctxsnip("doctor", "opencode", "--live", "--yes", "--json").stdout)

    assert those("held", report) == EVERY - {"hour_price"}
    assert not fake.rejections
