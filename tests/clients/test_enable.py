"""`ctxsnip enable claude` and `ctxsnip disable`."""

import json
import os
import re
import shlex
import signal
import urllib.request
from pathlib import Path

import pytest
import trustme

from ctxsnip.clients.always_on import control, supervisor
from ctxsnip.clients.always_on.control import is_taken
from ctxsnip.clients.always_on.record import Installed
from ctxsnip.clients.doctor.machine import claude_settings
from ctxsnip.clients.plan import Start
from tests.clients.machine import eventually, free_port
from tests.clients.test_claude import reader
from tests.fakes import Anthropic, extends, serve
from tests.harness.story import REQUESTS, check_story, story

SETTINGS = """\ufeff{\r
\t"env": {"ANTHROPIC_BASE_URL": "GATEWAY", "ANTHROPIC_API_KEY": "dummy-key"},\r
\t"permissions": {"allow": ["Read", "mcp__ctxsnip__snip"], "deny": []},\r
\t"hooks": {"SessionStart": []}, "language": "français"\r
}"""


@pytest.fixture
def port(machine):
    yield free_port()
    machine.ctxsnip("disable", "--now")


def proxy_pid(port):
    try:
        return json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/ctxsnip/health", timeout=10))["pid"]
    except OSError:
        return None


def reboot(port):
    """End the proxy and its supervisor, which leads their process group, with no chance to tidy up."""
    os.killpg(os.getpgid(proxy_pid(port)), signal.SIGKILL)
    eventually(lambda: not is_taken(port))


def is_cache(path):
    return {".cache", "Caches"} & set(path.parts)


def files_of(machine):
    return {path: path.read_bytes() for path in machine.home.rglob("*") if path.is_file() and not is_cache(path)}


def project_of(log):
    return json.loads(log.read_text().partition("\n")[0])["project"]


def enable(machine, port, *flags, client="claude", **options):
    return machine.ctxsnip("enable", client, f"--port={port}", *flags, **{"input": "y\n", **options})


def test_plain_claude_snips_and_recalls_until_disable_even_after_a_reboot(claude, port):
    fake = Anthropic(story(reader(claude)))
    with serve(fake) as server:
        before = SETTINGS.replace("GATEWAY", f"{server.url}/gateway")
        settings = claude.write(claude.home / ".claude/settings.json", before)
        # A project's own modules must not run in our hooks.
        claude.write(claude.project / "json.py", "raise SystemExit(9)")
        claude.env["PYTHONSAFEPATH"] = "1"
        enable(claude, port)
        plain = {"ANTHROPIC_BASE_URL": None, "CTXSNIP_HOME": None, "PYTHONSAFEPATH": None}
        reboot(port)
        claude.call("claude", "-p", "Why does it fail?", **plain)
        claude.run("claude", "--continue", "-p", "Go on.")
        claude.ctxsnip("disable")
        claude.call("claude", "-p", "Hello.", **plain)

    check_story(fake, fake.turns[:REQUESTS])
    assert extends(fake.turns[REQUESTS], fake.turns[REQUESTS - 1])
    assert {each.path.split("/")[1] for each in fake.requests} == {"gateway"}
    assert "ctxsnip" not in json.dumps(fake.last.body["tools"])
    assert list(map(project_of, claude.logs)) == [str(claude.project)]
    assert settings.read_bytes() == before.encode()
    assert "mcpServers" not in json.loads((claude.home / ".claude.json").read_text())
    assert proxy_pid(port) is None


def test_each_session_follows_the_file_of_its_own_project(claude, port):
    fake, first = Anthropic(), claude.project
    claude.write(first / ".ctxsnip.toml", "shadow = true")
    with serve(fake) as server:
        enable(claude, port, "--upstream", server.url)
        claude.call("claude", "-p", "Hello.")
        claude.project = claude.write(claude.home / "other/README", "").parent
        claude.call("claude", "-p", "Hello.")

    assert [bool(each.tags) for each in fake.turns] == [False, True]
    assert set(map(project_of, claude.logs)) == {str(first), str(claude.project)}


def test_a_key_for_another_gateway_is_not_sent_to_the_upstream(claude, port):
    fake, other = Anthropic(), Anthropic(key="other")
    with serve(fake) as server:
        enable(claude, port, ANTHROPIC_BASE_URL=server.url)
        done = claude.call("claude", "-p", "Hello.", ANTHROPIC_BASE_URL="http://127.0.0.1:9", ANTHROPIC_API_KEY="other")
        bare = claude.call("claude", "--bare", "-p", "Hello.", status=1, ANTHROPIC_API_KEY="other")  # it runs no hook
        enable(claude, port, "--cutting=lean", ANTHROPIC_BASE_URL=None)
        unset = claude.call("claude", "-p", "Hello.", ANTHROPIC_BASE_URL=None, ANTHROPIC_API_KEY="Anthropic's")
        with serve(other) as gateway:
            claude.run("claude", "-p", "Hello.", ANTHROPIC_BASE_URL=gateway.url, ANTHROPIC_API_KEY="other")
        assert other.last.tags and not fake.requests
        enable(claude, port, "--upstream", server.url)
        claude.call("claude", "-p", "Hello.", ANTHROPIC_BASE_URL=None)

    assert all("ctxsnip run -- claude" in each.stdout + each.stderr for each in (done, bare, unset))
    assert fake.last.tags


def test_doctor_names_a_shell_in_which_prompts_are_held_back(machine, monkeypatch):
    def said(**shell):
        start = Start("claude", (), machine.env | shell, machine.project)
        return str(list(claude_settings(start)))

    monkeypatch.setenv("HOME", str(machine.home))
    record = Installed(free_port(), gateway := machine.env["HTTPS_PROXY"], "", [], [], [], from_shell=True)
    record.save(machine.home / ".claude/ctxsnip")
    machine.write(machine.home / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": record.url}})

    assert "holds your prompts back" in said()
    assert said(ANTHROPIC_BASE_URL=gateway) == "[]"
    run = "http://127.0.0.1:1"
    assert said(ANTHROPIC_BASE_URL=run, CTXSNIP_BEHIND=json.dumps({run: gateway})) == "[]"


def test_logs_in_our_folder_outlast_disable_and_a_proxy_that_does_not_start_says_why(machine, port):
    machine.env["CTXSNIP_HOME"] = str(folder := machine.home / ".claude/ctxsnip")
    log = machine.write(folder / "logs/old.jsonl", "")
    enable(machine, port, "--upstream=http://127.0.0.1:9")
    reboot(port)
    settings = machine.write(folder / "config.toml", "cutting = 'leen'")

    assert "line 1" in machine.call("sh", folder / "start.sh", "hook", status=2).stderr
    machine.ctxsnip("disable")
    assert set(files_of(machine)) == {log, settings, folder / ".gitignore"}


def test_a_crash_in_the_middle_of_a_turn_does_not_end_the_conversation(claude, port):
    def crash(_):
        os.kill(proxy_pid(port), signal.SIGKILL)
        return "Lost."

    turns = story(reader(claude))
    fake = Anthropic([*turns[:6], crash, "The port is wrong."])
    with serve(fake) as server:
        enable(claude, port, "--upstream", server.url)
        done = claude.call("claude", "-p", "Why does it fail?", CLAUDE_CODE_MAX_RETRIES=None)

    assert done.stdout == "The port is wrong.\n"
    assert not fake.rejections
    assert "NOISE-one" not in fake.last.text


def test_a_prompt_is_held_back_while_another_program_has_the_port(claude, port):
    enable(claude, port)
    reboot(port)
    squatter = Anthropic()
    with serve(squatter, port=port):
        done = claude.call("claude", "-p", "Hello.")
        checked = claude.ctxsnip("doctor", "claude", status=1)

    assert not squatter.requests
    assert f"Another program is using port {port}" in done.stdout + done.stderr
    assert f"Another program is using port {port}" in checked.stdout


def test_disable_names_a_conversation_that_fits_only_thanks_to_cuts(claude, port):
    *start, _recall, _end = story(reader(claude))
    fake = Anthropic([*start, "Found."])
    with serve(fake) as server:
        run = ("run", "--upstream", server.url, "--no-auto")
        roomy = claude.ctxsnip(*run, "--", "claude", "-p", "Why?")
        window = f"--window={fake.last.usage.prompt + 2000}"
        tight = claude.ctxsnip(*run, window, "--", "claude", "--continue", "-p", "And?")
        enable(claude, port, window)
        off = claude.ctxsnip("disable")

        rescue = f"ctxsnip snip {claude.logs[0].stem} --export"
        session = re.search(r"--resume (\S+)", claude.ctxsnip(*rescue.split()[1:]).stdout)[1]
        claude.call("claude", "--resume", session, "-p", "Still there?", ANTHROPIC_BASE_URL=server.url)

    assert "--export" not in roomy.stderr
    assert rescue in tight.stderr
    assert rescue in off.stderr
    assert not fake.rejections
    assert "USEFUL" in fake.last.text
    assert "NOISE" not in fake.last.text


def test_it_shows_the_changes_and_makes_none_when_refused(machine, port):
    machine.write(machine.home / ".claude/settings.json", SETTINGS.replace("GATEWAY", "http://127.0.0.1:9"))
    before = files_of(machine)

    done = enable(machine, port, input="n\n", status=1)

    assert f'env.ANTHROPIC_BASE_URL = "http://127.0.0.1:{port}" (was "http://127.0.0.1:9")' in done.stdout
    assert "dummy-key" not in done.stdout
    assert files_of(machine) == before


def test_disable_keeps_what_the_user_changed_since_and_no_key_is_copied(machine, port):
    real = machine.write(machine.home / "dotfiles/claude.json", {"env": {"ANTHROPIC_API_KEY": "dummy-key"}})
    real.chmod(0o640)
    link = machine.home / "config/settings.json"
    link.parent.mkdir()
    link.symlink_to(real)
    machine.env |= {"CLAUDE_CONFIG_DIR": str(link.parent), "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}
    enable(machine, port)
    assert "on already" in enable(machine, port).stdout
    assert [path for path, content in files_of(machine).items() if b"dummy-key" in content and path != link] == [real]
    settings = json.loads(real.read_text())
    settings["permissions"]["allow"].append("Edit")
    settings["env"]["ANTHROPIC_BASE_URL"] = "http://127.0.0.1:10"
    machine.write(real, settings)

    assert "env.ANTHROPIC_BASE_URL has been changed since" in machine.ctxsnip("disable").stdout

    env = {"ANTHROPIC_API_KEY": "dummy-key", "ANTHROPIC_BASE_URL": "http://127.0.0.1:10"}
    assert json.loads(real.read_text()) == {"env": env, "permissions": {"allow": ["Edit"]}}
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640


def test_with_systemd_there_is_a_login_item_and_disable_leaves_no_file(machine, port):
    (machine.bin / "systemd").mkdir()
    machine.env = {name: value for name, value in machine.env.items() if "PROXY" not in name}
    flags = ("--upstream=http://127.0.0.1:9", "--keep-tool=Read", "--price=input=5", "--no-auto")
    enable(machine, port, *flags, XDG_RUNTIME_DIR=str(machine.bin))
    reboot(port)
    [unit] = machine.home.glob(".config/systemd/user/default.target.wants/*.service")
    [line] = [line for line in unit.read_text().splitlines() if line.startswith("ExecStart=")]

    machine.call(*shlex.split(line.removeprefix("ExecStart=")))
    started = Path(f"/proc/{proxy_pid(port)}/cmdline")
    assert proxy_pid(port) and "RemainAfterExit=yes" in unit.read_text()
    assert not started.exists() or b"--no-auto\0--keep-tool=Read\0--price=input=5" in started.read_bytes()
    machine.ctxsnip("disable")

    assert not files_of(machine)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('{"env": {', "cannot be read as UTF-8 JSON"),
        ('{"permissions": {"allow": "Read"}}', "permissions.allow in"),
        ('{"env": {"CLAUDE_CODE_USE_VERTEX": "1"}}', "Vertex"),
        ('{"env": {"ANTHROPIC_BASE_URL": "http://me:hunter2@127.0.0.1:9"}}', "password"),
        ('{"env": {"ANTHROPIC_BASE_URL": "http://hunter2@127.0.0.1:9"}}', "token"),
    ],
)
def test_settings_that_it_cannot_work_with_are_left_alone(machine, settings, cause):
    machine.write(machine.home / ".claude/settings.json", settings)
    before = files_of(machine)

    done = machine.ctxsnip("enable", "claude", "--yes", status=1, ANTHROPIC_BASE_URL="http://127.0.0.1:9")

    assert cause in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    assert files_of(machine) == before


def test_nothing_changes_if_the_proxy_cannot_start(machine, port):
    bad = machine.write(machine.project / "bad.pem", "not a certificate")

    done = enable(machine, port, "--upstream=http://127.0.0.1:9", NODE_EXTRA_CA_CERTS=str(bad), status=1)

    assert "Nothing was changed" in done.stderr
    assert "bad.pem" in done.stderr
    assert not files_of(machine)


def test_a_supervisor_that_gives_up_holds_nothing_by_the_time_it_answers(tmp_path, monkeypatch):
    """`enable` acts on the answer at once. This runs in our process, to look at that very moment."""
    port, held, unlink = free_port(), [], Path.unlink
    control.Order(str(tmp_path / "no such copy"), [], {}, port).save(tmp_path / control.WANTED)

    def look(path, **options):
        if path.name == control.WANTED:
            held.append({"lock": control.is_supervised(tmp_path), "port": is_taken(port)})
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", look)
    monkeypatch.setattr("sys.argv", ["supervisor", str(tmp_path)])

    assert supervisor.main() == 1
    assert held == [{"lock": False, "port": False}]


def test_a_proxy_that_cannot_start_on_another_port_names_its_cause_and_leaves_that_port_free(machine, port):
    file, other = machine.write(machine.project / "own.pem", trustme.CA().cert_pem.bytes().decode()), free_port()
    enable(machine, port, "--upstream=http://127.0.0.1:9", NODE_EXTRA_CA_CERTS=str(file))
    file.write_text("not a certificate")

    done = enable(machine, other, "--upstream=http://127.0.0.1:9", NODE_EXTRA_CA_CERTS=str(file), status=1)

    assert "own.pem" in done.stderr and not is_taken(other) and proxy_pid(port)


def test_the_hook_shows_each_of_the_proxys_warnings_once(claude, port):
    with serve(Anthropic()) as server:
        enable(claude, port, "--upstream", server.url, CTXSNIP_HOME=str(claude.project / "useful.txt"))
        assert claude.call("claude", "-p", "Hello.").stdout == "Done.\n"
    hooks = json.loads((claude.home / ".claude/settings.json").read_text())["hooks"]
    command = hooks["UserPromptSubmit"][0]["hooks"][0]["command"]

    first, second = (json.loads(claude.call("sh", "-c", command, ANTHROPIC_BASE_URL=None).stdout) for _ in range(2))

    assert "useful.txt" in first["systemMessage"]
    assert second == {}
