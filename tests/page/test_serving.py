"""Who gets an answer from the page's server."""

import json
import re
import socket
from urllib.parse import urlsplit

from click.testing import CliRunner

from ctxsnip import Session
from ctxsnip.cli.main import main
from tests.harness import Library, client_through, post, serve_command


def fetch(url, body=None):
    parts = urlsplit(url)
    return post(f"http://{parts.netloc}", parts.path, body, method="GET" if body is None else "POST")


def test_nothing_is_served_or_changed_without_the_secret(served, talk):
    url, asked = served[1], {"key": talk.session.name}
    origin, secret, _ = url.rsplit("/", 2)
    assert origin.startswith("http://127.0.0.1:")
    assert len(secret) >= 32
    for wrong in (f"{origin}/", f"{origin}/{secret[:-1]}/", f"{origin}/%C3%A9/"):
        answers = [
            fetch(wrong),
            fetch(wrong + "app.js"),
            *(fetch(f"{wrong}api/{each}", asked) for each in ("outline", "undo")),
        ]
        assert [status for status, _, _ in answers] == [403] * 4
        assert not any(secret.encode() in body for _, body, _ in answers)
    assert fetch(url + "api/undo")[0] == 404
    assert len(talk.session.boundaries()) == 1


def test_the_page_may_load_only_itself_and_is_never_cached(served):
    status, _, headers = fetch(served[1])
    assert status == 200
    assert "default-src 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"]
    assert (headers["cache-control"], headers["referrer-policy"]) == ("no-store", "no-referrer")


def test_bad_requests_get_a_clear_answer_and_reach_no_other_folder(served, talk):
    outside = served[0] / "inner"
    Session("private", store=outside).prepare(model="m", messages=[{"role": "user", "content": "Private."}])
    for name, body, expected in [
        ("outline", {"key": "inner/private"}, 404),
        ("outline", {"key": "missing"}, 404),
        ("outline", {"key": 5}, 400),
        ("outline", b"{", 400),
        ("snip", {"key": talk.session.name}, 400),
        ("nothing", {}, 400),
    ]:
        status, answer, _ = fetch(f"{served[1]}api/{name}", body)
        assert (status, list(json.loads(answer))) == (expected, ["error"])
    assert fetch(served[1] + "..%2Fmount.py")[0] == 404


def test_a_running_proxy_serves_the_page_at_the_address_that_it_prints(served, talk):
    with serve_command("--store", str(served[0])) as (process, origin):
        url = next(found[0] for line in process.stderr if (found := re.search(r"http\S+/ui/\S+/", line.decode())))
        assert b"<title>ctxsnip" in fetch(url)[1]
        assert json.loads(fetch(url + "api/conversations", {})[1])["rows"][0]["prompt"] == "Find the bug."
        assert fetch(f"{origin}/ctxsnip/ui/")[0] == fetch(f"{origin}/ctxsnip/ui")[0] == 403


def test_the_page_refuses_what_the_command_would_under_the_projects_settings(served, tmp_path):
    with client_through(Library, served[0], project=str(tmp_path)) as client:
        client.door.switch_to("narrow")
        client.explore(*"abcdefgh")
        client.snip_range("BEGIN-a", "BEGIN-g")
        client.ask()
    (tmp_path / ".ctxsnip.toml").write_text("window = 4000")
    assert "window of 4,000" in CliRunner().invoke(main, ["undo", "narrow", "--store", str(served[0])]).output
    assert b"window of 4,000" in fetch(served[1] + "api/undo", {"key": "narrow"})[1]


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(main, ["ui", "--port", str(taken.getsockname()[1])])
    assert result.exit_code == 1
    assert "Choose another --port" in result.output


def test_a_log_in_which_strangers_take_turns_is_not_steered(served, client):
    client.door.switch_to(key := "opening.unnamed")
    client.explore("a", "b")
    client.ask()
    ada = list(client.history)
    client.rewind(2)
    client.read("c")
    client.ask()
    client.history = ada
    client.type("Still there?")
    client.ask()
    status, answer, _ = fetch(f"{served[1]}api/snip", {"key": key, "names": [client.sent.tag_of("BEGIN-a")]})
    assert (status, b"X-Ctxsnip-Conversation" in answer) == (400, True)
    assert not client.session.boundaries()
