"""`ctxsnip enable codex` and `ctxsnip enable opencode`, with the real clients."""

import json
import shutil

import pytest

from tests.clients.machine import free_port
from tests.clients.test_codex import EXEC, read_in_javascript
from tests.clients.test_enable import enable, files_of, port, project_of, proxy_pid, reboot  # noqa: F401
from tests.clients.test_opencode import custom, reader
from tests.fakes import Chat, Responses, extends, serve
from tests.harness.story import REQUESTS, check_story, story

pytestmark = pytest.mark.timeout(400)

CODEX = """\ufeff# Mine.\r
openai_base_url = 'SERVER/built-in/v1'  # the gateway\r
analytics.enabled = false\r
features = {plugins = false, apps = false}\r
\r
# The lab.\r
[model_providers."my.lab"]\r
name = "Lab"\r
base_url = "SERVER/lab"\r
experimental_bearer_token = "dummy-key"\r
"""
TUI = """{
\t// Mine.
\t"plugin": [], /* none yet */
}
"""


def test_plain_codex_snips_and_recalls_until_disable_even_after_a_reboot(codex, port):  # noqa: F811
    fake = Responses(story(read_in_javascript), key="dummy-key")
    with serve(fake) as server:
        before = CODEX.replace("SERVER", server.url)
        config = codex.write(codex.home / ".codex/config.toml", before)
        enable(codex, port, client="codex")
        assert [path for path, content in files_of(codex).items() if b"dummy-key" in content] == [config]
        assert "# the gateway" in config.read_text()
        reboot(port)
        codex.call(*EXEC, "Why does it fail?", CTXSNIP_HOME=None)
        codex.run(*EXEC, "resume", "--last", "Go on.")
        codex.call(*EXEC, "-c", 'model_provider="my.lab"', "Hello.")
        codex.ctxsnip("disable")
        codex.call(*EXEC, "Hello.")

    check_story(fake, fake.turns[:REQUESTS])
    resumed, lab, plain = fake.turns[REQUESTS:]
    assert extends(resumed, fake.turns[REQUESTS - 1])
    assert (resumed.path, lab.path, plain.path) == ("/built-in/v1/responses", "/lab/responses", resumed.path)
    assert lab.tags and not plain.tags
    assert list(map(project_of, codex.logs)) == [str(codex.project)] * 2
    assert config.read_bytes().startswith(before.encode())
    assert "ctxsnip" not in config.read_text() and not (codex.home / ".codex/hooks.json").exists()
    assert proxy_pid(port) is None


def test_codex_sends_nothing_to_another_program_on_the_port_and_enable_moves_it(codex, port):  # noqa: F811
    fake, squatter = Responses(), Responses()
    with serve(fake) as server:
        enable(codex, port, "--upstream", server.url, client="codex")
        reboot(port)
        with serve(squatter, port=port):
            codex.call(*EXEC, "Hello.", status=1)
            checked = codex.ctxsnip("doctor", "codex", status=1)
            enable(codex, free_port(), client="codex")
            codex.call(*EXEC, "Hello.")

    assert f"Another program is using port {port}" in checked.stdout
    assert not squatter.requests
    assert fake.last.tags and fake.last.path == "/v1/responses"


def test_plain_opencode_snips_and_recalls_with_a_provider_that_enable_never_saw(opencode, port):  # noqa: F811
    fake = Chat(story(reader(opencode)), key="dummy-key")
    tui = opencode.write(opencode.home / ".config/opencode/tui.json", TUI)
    enable(opencode, port, client="opencode")
    assert "// Mine." in tui.read_text() and "/* none yet */" in tui.read_text()
    reboot(port)
    with serve(fake) as server:
        opencode.write(
            opencode.project / "opencode.json", {"provider": {"lab": custom(f"{server.url}/lab", "dummy-key")}}
        )
        opencode.call("opencode", "run", "-m", "lab/mock", "Why does it fail?", CTXSNIP_HOME=None)
    assert not any(b"dummy-key" in content for path, content in files_of(opencode).items() if "ctxsnip" in path.parts)
    opencode.ctxsnip("disable", "opencode")

    check_story(fake)
    assert {each.path for each in fake.requests} == {"/lab/chat/completions"}
    assert not any("ctxsnip" in name for each in fake.requests for name in each.headers)
    assert list(map(project_of, opencode.logs)) == [str(opencode.project)]
    assert tui.read_text() == TUI and not tui.with_name(".npmrc").exists()
    assert not list(tui.parent.rglob("*ctxsnip*"))


@pytest.mark.parametrize(
    ("client", "file", "text", "env", "cause"),
    [
        ("codex", ".codex/config.toml", "model = ", {}, "cannot be read"),
        ("codex", ".codex/config.toml", 'openai_base_url = "http://127.0.0.1:9/?key=hunter2"', {}, "query"),
        ("codex", ".codex/config.toml", "", {"NO_PROXY": None}, "NO_PROXY"),
        ("opencode", ".config/opencode/tui.json", '{"plugin": [ /* open', {}, "cannot be read as UTF-8 JSONC"),
        ("opencode", ".config/opencode/plugins/ctxsnip.js", "// mine", {}, "is in the way"),
    ],
)
def test_settings_that_it_cannot_work_with_are_left_alone(machine, client, file, text, env, cause):
    machine.write(machine.home / file, text)
    before = files_of(machine)

    done = machine.ctxsnip("enable", client, "--yes", status=1, **env)

    assert cause in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    assert files_of(machine) == before


@pytest.mark.parametrize(
    ("client", "file", "text"),
    [
        ("claude", ".claude/settings.json", '{"hooks": {"Stop": [{"hooks": [{"command": "it\'s mine"}]}]}}'),
        ("codex", ".codex/config.toml", '[model_providers.lab]\nbase_url = "http://127.0.0.1:9/v1"\n'),
        ("opencode", ".config/opencode/tui.json", TUI),
    ],
)
def test_disable_takes_out_what_is_left_when_the_folder_is_gone(machine, port, client, file, text):  # noqa: F811
    settings = machine.write(machine.home / file, text)
    enable(machine, port, client=client)
    reboot(port)
    shutil.rmtree(settings.with_name("ctxsnip"))

    assert f"ctxsnip disable {client}" in enable(machine, port, client=client, status=1).stderr
    said = machine.ctxsnip("disable").stdout

    assert not any(b"ctxsnip" in content for content in files_of(machine).values())
    if client == "codex":
        assert "Put back model_providers.lab.base_url yourself" in said
        assert "openai_base_url" not in settings.read_text()
    else:
        assert (str(port) in settings.read_text(), "mine" in settings.read_text().lower()) == (False, True)


def test_one_clients_broken_file_does_not_keep_the_others_on(machine, port):  # noqa: F811
    enable(machine, port)
    enable(machine, free_port(), client="opencode")
    whole = (settings := machine.home / ".claude/settings.json").read_text()
    settings.write_text(whole + ",")

    assert "still on for claude" in machine.ctxsnip("disable", status=1).stderr
    assert not (machine.home / ".config/opencode/plugins").exists()
    settings.write_text(whole)


def test_each_client_has_a_port_of_its_own_and_disable_turns_all_off(machine, port):  # noqa: F811
    enable(machine, port, client="codex")
    reboot(port)
    assert "in use" in enable(machine, port, client="opencode", status=1).stderr
    machine.ctxsnip("enable", "opencode", "--yes", f"--port={free_port()}")
    assert json.loads((machine.home / ".config/opencode/tui.json").read_text())["plugin"]

    machine.ctxsnip("disable")

    assert not files_of(machine)
