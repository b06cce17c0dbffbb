import os
import shlex
import time
from pathlib import Path

from click.testing import CliRunner

from ctxsnip.cli.main import main
from ctxsnip.clients.network import PROXY_VARIABLES
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from ctxsnip.settings.current import Settings
from ctxsnip.settings.layers import Layer
from ctxsnip.store.opening import open_store
from tests.commands.test_looking import start
from tests.fakes import Anthropic, serve
from tests.harness import Library, client_through, post


def aged(store, name, days):
    location = start(store, name).location
    os.utime(location, (time.time() - days * 86400,) * 2)
    return Path(location)


def outgrow(client, size):
    client.type("Find the bug.")
    for name in "abc":
        client.read(name, size=size)
        client.read("small" + name)
        client.snip(f"BEGIN-{name} ")
    client.ask()


def test_forget_leaves_no_trace_of_one_conversation_and_keeps_the_others(cli, talk):
    start(cli.store, "other")
    cli("forget", "ta")
    files = [path for path in Path(cli.store).rglob("*") if path.is_file()]
    assert not [path for path in files if "talk" in path.name or b"BEGIN-a" in path.read_bytes()]
    assert [row["id"] for row in cli.json("sessions")] == ["other"]


def test_a_renamed_log_is_deleted_under_its_own_name(cli, talk, tmp_path):
    file = Path(talk.session.location).rename(tmp_path / "my log.jsonl")
    size = file.stat().st_size
    assert cli("forget", file, "--dry-run").startswith(f"{file}\n")
    assert cli.json("forget", file)["disk_bytes"] == size
    assert not file.exists()


def test_nothing_is_deleted_unasked(cli, talk):
    assert "Nothing was deleted" in cli("forget", status=1)
    assert "starts no conversation's id" in cli("forget", "", status=1)
    assert "Would delete 1 conversation" in cli("forget", "talk", "--dry-run")
    for age in ("3m", "-1", "nan"):
        cli("forget", f"--older-than={age}", status=2)
    assert Path(talk.session.location).exists()
    cli("forget", "--yes")
    assert not Path(talk.session.location).exists()


def test_forget_by_age_takes_only_old_logs_of_ours(cli):
    logs = [aged(cli.store, f"aged-{days}", days) for days in (1, 10, 40)]
    foreign = Path(cli.store, "theirs.jsonl")
    foreign.write_text('{"type": "user"}\n')
    os.utime(foreign, (0, 0))
    assert cli.json("forget", "--older-than", "4w")["deleted"] == ["aged-40"]
    assert cli.json("forget", "--keep-days", 7)["deleted"] == ["aged-10"]
    assert [path.exists() for path in (*logs, foreign)] == [True, False, False, True]
    cli("forget", "theirs", status=1)
    assert foreign.exists()


def test_an_unreadable_neighbour_stops_no_deletion(cli):
    aged(cli.store, "named", 1)
    aged(cli.store, "old", 40)
    Path(cli.store, "folder.jsonl/inside").mkdir(parents=True)
    os.utime(Path(cli.store, "folder.jsonl"), (0, 0))
    assert cli.json("forget", "named")["deleted"] == ["named"]
    assert cli.json("forget", "--keep-days", 7)["deleted"] == ["old"]


def test_subagents_go_with_their_conversation(cli):
    body = {"model": "m", "max_tokens": 9, "tools": [{"name": "Read", "input_schema": {"type": "object"}}]}
    with serve(Anthropic()) as upstream, running(ProxyConfig(upstream=upstream.url, store=cli.store)) as proxy:
        for session, agent in (("main", {}), ("main", {"x-claude-code-agent-id": "a1"}), ("other", {})):
            messages = [{"role": "user", "content": f"{session} {agent}"}]
            headers = {"x-api-key": "dummy", "x-claude-code-session-id": session, **agent}
            assert post(proxy.url, "/v1/messages", body | {"messages": messages}, headers)[0] == 200
    assert cli.json("forget", "main")["deleted"] == ["main", "a1-main"]


def test_a_conversation_that_fits_only_thanks_to_cuts_is_offered_a_rescue_first(cli, tmp_path):
    with client_through(Library, cli.store) as client:
        client.head["model"] = "claude-haiku-4-5"
        outgrow(client, 300_000)
    said = cli("forget", "talk", status=1)
    assert "only thanks to ctxsnip's cuts" in said
    (command,) = [shlex.split(line) for line in said.splitlines() if line.startswith("  ctxsnip")]
    rescue = CliRunner().invoke(main, [*command[1:], "-o", tmp_path / "rescued.json"], catch_exceptions=False)
    assert rescue.exit_code == 0, rescue.output
    rescued = (tmp_path / "rescued.json").read_text()
    assert "BEGIN-smalla" in rescued
    assert "BEGIN-a " not in rescued
    cli("forget", "talk", "--yes")
    assert cli.json("sessions") == []


def test_the_window_that_a_conversation_ran_with_is_the_one_that_counts(cli):
    with client_through(Library, cli.store, window=20_000) as client:
        outgrow(client, 30_000)
    assert "only thanks to ctxsnip's cuts" in cli("forget", "talk", status=1)
    assert "of a window of 20,000" in cli("doctor", "--why", env=dict.fromkeys(PROXY_VARIABLES))


def test_a_proxy_deletes_old_logs_only_when_given_keep_days(cli):
    new, old = aged(cli.store, "new", 1), aged(cli.store, "old", 9)
    tenants = aged(open_store(cli.store).scoped("ada"), "old", 9)
    with running(ProxyConfig(store=cli.store)) as proxy:
        post(proxy.url, "/ctxsnip/health", None, method="GET")
    assert old.exists()
    with running(ProxyConfig(store=cli.store, settings=Settings([Layer({"keep_days": 7}, str)], os.environ))):
        deadline = time.monotonic() + 30
        while (old.exists() or tenants.exists()) and time.monotonic() < deadline:
            time.sleep(0.01)
    assert [path.exists() for path in (new, old, tenants)] == [True, False, False]
