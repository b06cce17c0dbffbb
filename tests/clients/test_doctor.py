"""`ctxsnip doctor` names each cause and its fix, prints no key, and spends nothing unasked."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from ctxsnip import Session
from ctxsnip.cli.main import main
from tests.clients.machine import free_port, log_in_to_chatgpt
from tests.clients.test_opencode import custom
from tests.fakes import Anthropic, Chat, Responses, serve

KEY = "dummy-key"


@pytest.fixture
def doctor(machine, monkeypatch):
    """In this process, for the checks that start no client."""

    def run(*args, status=1, **env):
        keys = {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}
        monkeypatch.setattr("os.environ", {**machine.env, "PATH": str(machine.bin), **keys, **env})
        done = CliRunner().invoke(main, ["doctor", *args], catch_exceptions=False)
        assert done.exit_code == status, done.output
        assert KEY not in done.output
        return done.output

    return run


@contextlib.contextmanager
def always(status, kind, body):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(status)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(("client", "dialect"), [("anthropic", Anthropic), ("openai", Chat)])
def test_a_sound_set_up_passes_at_no_cost_and_key_and_model_are_checked(doctor, client, dialect):
    fake = dialect(key=KEY, models=["big-5", "small-5"])
    with serve(fake) as server:
        check = (client, "--upstream", server.url, "--model")
        assert "big-5 is available" in doctor(*check, "big-5", status=0)
        assert "such as big-5" in doctor(*check, "big-4")
        fake.key = "another"
        refused = doctor(*check, "big-5")

    assert "refuses the key (401)" in refused
    assert f"{client.upper()}_API_KEY" in refused
    assert not fake.turns


def test_a_request_that_costs_money_needs_a_yes(doctor):
    fake = Chat()
    with serve(fake) as server:
        check = ("openai", "--upstream", server.url, "--model=unlisted")
        assert "Add --yes" in doctor(*check, status=0)
        assert not fake.turns
        assert "unlisted answers" in doctor(*check, "--yes", status=0)
    assert len(fake.turns) == 1


@pytest.mark.parametrize(
    ("status", "kind", "body", "cause"),
    [
        (200, "text/html", "<!doctype html><h1>Welcome</h1>", "serves a web page"),
        (404, "text/html", "<html>Not found</html>", "serves a web page"),
        (302, "text/html", "", "redirects"),
        (404, "application/json", "{}", "There is no API"),
        (503, "text/html", "<html>Down</html>", "is failing"),
        (403, "application/json", json.dumps({"error": f"{KEY} has no credit\x1b[2J"}), "… has no credit\n"),
    ],
)
def test_what_answers_in_place_of_the_api_is_named(doctor, status, kind, body, cause):
    with always(status, kind, body) as url:
        assert cause in doctor("anthropic", ANTHROPIC_BASE_URL=url)


def test_the_wrong_dialect_is_named(doctor):
    with serve(Chat()) as server:
        said = doctor("anthropic", ANTHROPIC_BASE_URL=server.url)

    assert "speaks Chat Completions, but anthropic sends Anthropic Messages" in said


def test_slips_in_the_base_url_are_named(doctor):
    with serve(Anthropic(), Chat()) as server:
        assert "doubled /v1" in doctor("anthropic", ANTHROPIC_BASE_URL=f"{server.url}/v1")
        assert "doubled /v1" in doctor("openai", OPENAI_BASE_URL=f"{server.url}/v1/v1")
        assert "before /chat/completions" in doctor("openai", OPENAI_BASE_URL=f"{server.url}/v1/chat/completions")
    assert "connection refused" in doctor("openai", OPENAI_BASE_URL=f"{server.url}/v1?key={KEY}")
    assert "OPENAI_BASE_URL is not a URL" in doctor("openai", OPENAI_BASE_URL=KEY)


def test_a_stale_proxy_a_busy_port_and_an_unwritable_folder_are_named(doctor, machine):
    in_the_way = machine.write(machine.home / "file", "")
    with serve() as busy:
        stale = f"http://me:{KEY}@127.0.0.1:{free_port()}"
        said = doctor(f"--port={busy.port}", "--json", HTTP_PROXY=stale, CTXSNIP_HOME=str(in_the_way / "state"))

    folder, proxy, port = (each for each in json.loads(said) if each["level"] == "problem")
    assert "CTXSNIP_HOME" in folder["fix"]
    assert "HTTP_PROXY is stale" in proxy["text"]
    assert f"Port {busy.port} is in use" in port["text"]


def test_it_says_why_nothing_has_been_cut(doctor, machine):
    assert "no conversation" in doctor("--why").lower()
    request = {"model": "claude-sonnet-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}
    session = Session("small-talk", store=machine.state / "logs")
    session.observe(Anthropic().respond(session.prepare(request)))

    said = doctor("--why", "small", status=0)

    assert "Nothing has been cut" in said
    assert "No cut is being made: " in said


def test_why_goes_by_the_settings_as_status_does(doctor, machine):
    request = {"model": "claude-sonnet-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}
    session = Session("small-talk", store=machine.state / "logs")
    session.observe(Anthropic().respond(session.prepare(request)))
    machine.write(machine.state / "config.toml", "window = 77000\n")
    assert "of a window of 77,000" in doctor("--why", status=0)


@pytest.mark.parametrize(
    ("options", "why"),
    [({}, "your own words"), ({"auto": False}, "switched off"), ({"shadow": True}, "shadow mode")],
)
def test_a_conversation_over_its_window_is_a_problem_with_its_true_cause(doctor, machine, options, why):
    messages = [{"role": "user", "content": "A very long prompt. " * 28_000}]
    session = Session("big", store=machine.state / "logs", window=128_000, **options)
    session.observe(Anthropic().respond(session.prepare({"model": "mine", "max_tokens": 9, "messages": messages})))

    first, cause, over, *_ = (each for each in json.loads(doctor("--why", "--json")) if each["subject"] != "machine")

    assert (first["level"], "of a window of 128,000" in first["text"]) == ("problem", True)
    assert why in cause["text"]
    assert "tokens too many" in over["text"]


def test_claude_is_seen_to_pass_through_with_the_tools(claude):
    fake = Anthropic(key=KEY)
    hook = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}
    claude.write(claude.project / ".claude/settings.json", {"hooks": hook})
    with serve(fake) as server:
        said = claude.ctxsnip("doctor", PATH=str(claude.bin), ANTHROPIC_BASE_URL=server.url).stdout

    assert "pass through ctxsnip, with snip and recall declared" in said
    assert "is available" in said
    assert not fake.turns
    assert not claude.logs
    assert not list(claude.home.glob(".claude/projects/*/*.jsonl"))
    assert not (claude.project / "ran").exists()  # the folder is not trusted


def test_claudes_overriding_settings_denied_tools_and_expired_login_are_named(claude):
    with serve(Anthropic(key="renewed")) as server:
        settings = {"env": {"ANTHROPIC_BASE_URL": f"{server.url}/x"}, "permissions": {"deny": ["mcp__ctxsnip"]}}
        file = claude.write(claude.home / ".claude/settings.json", settings)
        login = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "dummy-login"}
        said = claude.ctxsnip("doctor", "claude", status=1, **login).stdout

    assert f"{file} overrides the ANTHROPIC_BASE_URL of your environment" in said
    assert "without snip and recall" in said
    assert "login has expired" in said
    assert "dummy-login" not in said


def test_claude_with_no_key_is_told_to_log_in(claude):
    assert "logged in" in claude.ctxsnip("doctor", "claude", status=1, ANTHROPIC_API_KEY=None).stdout


def test_codex_is_checked_with_its_own_model_and_login(codex):
    with serve(Responses(key=KEY, models=["gpt-5.5"])) as server:
        codex.configure(f'model = "gpt-5.5"\nopenai_base_url = "{server.url}/v1"\nchatgpt_base_url = "{server.url}/"')
        sound = codex.ctxsnip("doctor", "codex").stdout
        log_in_to_chatgpt(codex)
        expired = codex.ctxsnip("doctor", "codex", status=1).stdout

    assert "with snip and recall declared" in sound
    assert "gpt-5.5 is available" in sound
    assert "login has expired" in expired


def test_opencode_is_checked_with_its_saved_key(opencode):
    opencode.write(opencode.home / ".local/share/opencode/auth.json", {"lab": {"type": "api", "key": KEY}})
    with serve(Chat(key=KEY, models=["mock"])) as server:
        provider = {**custom("", ""), "options": {"baseURL": f"{server.url}/v1"}}
        opencode.write(opencode.project / "opencode.json", {"model": "lab/mock", "provider": {"lab": provider}})
        said = opencode.ctxsnip("doctor", "opencode").stdout

    assert "with snip and recall declared" in said
    assert "mock is available" in said
