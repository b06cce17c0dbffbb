"""What a query finds. The ranking is the same for every dialect and door."""

import re

import pytest

from ctxsnip.core.facts import estimate_tokens
from tests.fakes import call, raw, say
from tests.harness import ANTHROPIC, Library, dialects, doors, log

pytestmark = [dialects(ANTHROPIC), doors(Library)]

FILES = {
    "client": "class HTTPClient:\n    maxRetryCount = 7  # then the request is given up",
    "users": "the user table has an id, and each user id is unique",
    "schema": "create index on orders (user_id)",
    "deploy": "uploading the bundle\nthe upload stopped: certificate expired on the staging host",
    "escaped": '{"output":"ok\\nwatchdog restarted the\\nscheduler"}',
    "chinese": "连接数据库时失败了请检查密码",
    "japanese": "データベースへの書き込みでエラーが発生しました",
    "russian": "Ошибка подключения к серверу очередей",
    "hindi": "भुगतान विफल हो गया",
    "units": "convert the kilograms at the border",
    "turkish": "İİİİİİ İzmir deposu dolu",
    "script": "reproduce with the default configuration",
    "commit": "[main 4be91c07d2] tidy up",
}


def removed(client, files):
    client.type("Start.")
    for name, content in files.items():
        client.read(name, f"BEGIN-{name}\n{content}\nEND-{name}.")
    client.snip(*(f"END-{name}." for name in files))


def found(answer):
    return re.findall(r"^file_path: (\w+)", answer, re.M)


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("how many retries does the http client make", "client"),
        ("max_retry_count", "client"),
        ("user_id", "schema"),
        ("each user id is unique", "users"),
        ("why did uploads to staging stop?", "deploy"),
        ("scheduler restart by the watchdog", "escaped"),
        ("数据库连接失败", "chinese"),
        ("データベース書き込みのエラー", "japanese"),
        ("ошибки при подключении сервера", "russian"),
        ("विफल भुगतान", "hindi"),
        ("4be91c0", "commit"),
        ("repro config", "script"),
        ("conversion of kilograms", "units"),
        ("deposu İzmir", "turkish"),
        ("maxRetryCount backoffFactor jitter_seconds", "client"),
    ],
)
def test_the_right_round_is_first(client, query, name):
    removed(client, FILES)
    assert found(client.recall(query=query))[0] == name


@pytest.mark.parametrize(
    "query", ["the user's kubernetes ingress rules", "load", "what is it", "支付超时", "(*", "order_total"]
)
def test_nothing_unrelated_is_given(client, query):
    removed(client, FILES)
    assert "Nothing removed matches" in client.recall(query=query)


def test_a_round_with_only_some_of_the_words_gets_a_line_and_is_no_match(client):
    removed(client, {"notes.txt": "The invoice total is rounded twice.\n" + log("notes"), "other.txt": log("other")})
    first, _, line = client.recall(query="invoice total discrepancy, Portuguese subsidiary, quarterly audit").split(
        "\n"
    )
    assert first.startswith("Nothing removed matches") and "invoice total" in line
    assert log("notes") in client.recall(id=line.split()[0])


def test_a_rare_word_beats_common_ones_and_the_newer_of_equals_is_first(client):
    common = {f"run{number}": "test failed, build failed" for number in range(9)}
    removed(client, {"rare": "the deadlock test hangs"} | common)
    assert found(client.recall(query="failed deadlock test"))[0] == "rare"
    pages = [found(client.recall(query="build failed", page=page)) for page in (1, 2, 3)]
    assert [name for page in pages for name in page] == list(reversed(common))
    assert "no page 4" in client.recall(query="build failed", page=4)


@pytest.mark.parametrize(
    ("query", "step"),
    [
        ("parse_date source", "read"),
        ("where parse_date is used", "search"),
        ("my change to parse_date", "edit"),
        ("parse_date failure", "failure"),
    ],
)
def test_of_rounds_on_one_topic_the_kind_that_is_asked_for_is_first(client, query, step):
    client.type("Start.")
    client.run("Read", "def parse_date(text):\nEND-read.", file_path="a.py")
    client.run("Grep", "b.py:7: parse_date(row)\nEND-search.", pattern="parse_")
    client.run("Edit", "Saved. END-edit.", file_path="a.py", old_string="day", new_string="parse_date(day)")
    client.run("Bash", "parse_date: bad month\nEND-failure.", failed=True, command="make")
    client.snip("END-read.", "END-search.", "END-edit.", "END-failure.")
    assert re.findall(r"END-(\w+)", client.recall(query=query))[0] == step


@pytest.mark.parametrize(
    ("query", "right", "wrong"),
    [
        ("slow cache lookup", "a slow cache, then a lookup", "a lookup, then a cache, slow"),
        ("send_mail", "x = 1\ndef send_mail(to):", "x = 1\ny = send_mail(to)"),
    ],
)
def test_words_in_the_order_of_the_query_and_a_definition_beat_a_newer_mention(client, query, right, wrong):
    removed(client, {"right": right, "wrong": wrong})
    assert found(client.recall(query=query))[0] == "right"


@pytest.mark.parametrize(
    ("said", "purpose"), [([say("Measuring the bundle size.")], {}), ([], {"description": "Measure the bundle size"})]
)
def test_what_a_round_was_for_beats_a_text_that_speaks_of_it(client, said, purpose):
    client.type("Start.")
    client.run("Bash", "412K\nEND-right.", *said, command="du -sh dist", **purpose)
    client.run("Bash", "To do: measure the bundle size\nEND-wrong.", command="./agenda")
    client.snip("END-right.", "END-wrong.")
    assert re.findall(r"END-(\w+)", client.recall(query="bundle size measurement"))[0] == "right"


@pytest.mark.parametrize(
    ("query", "step"), [("limit upload retries", "edit"), ("commit that limits upload retries", "commit")]
)
def test_a_commit_that_sums_up_an_edit_is_first_only_if_it_is_asked_for(client, query, step):
    client.type("Start.")
    edit = {"file_path": "a.py", "old_string": "x = 1", "new_string": "x = 1\n# limit upload retries\ny = 3"}
    client.run("Edit", "Saved. END-edit.", **edit)
    client.run("Bash", "1 file. END-commit.", command="git commit -m 'Limit upload retries'")
    client.snip("END-edit.", "END-commit.")
    assert re.findall(r"END-(\w+)", client.recall(query=query))[0] == step


def test_a_function_with_its_body_beats_the_search_that_found_its_line(client):
    client.type("Start.")
    client.run("Grep", "9:def send_mail(to):\n" + "10-    step()\n" * 8 + "END-body.", pattern="send_mail")
    client.run("Grep", "9:def send_mail(to):\nEND-line. " + "x" * 200, pattern="send_mail")
    client.snip("END-body.", "END-line.")
    assert re.findall(r"END-(\w+)", client.recall(query="send_mail"))[0] == "body"


def test_of_like_runs_the_one_after_the_named_change_is_first(client):
    client.type("Start.")
    for run, name in enumerate(("timezone", "rounding"), 8):
        client.run("Edit", f"END-{name}-edit.", file_path="a.py", old_string="x = 1", new_string=f"x = {name}")
        client.run("Bash", f"7 passed\nEND-{run}.", command="pytest")
    client.snip("END-timezone-edit.", "END-8.", "END-rounding-edit.", "END-9.")
    assert re.findall(r"END-(\d)", client.recall(query="pytest passed after timezone"))[0] == "8"


def test_a_name_is_found_among_many_rounds_that_hold_more_of_the_other_words(client):
    others = {f"other{number}": f"alpha beta{log('x')[:450]} gamma delta" for number in range(45)}
    removed(client, {"named": f"{'padding ' * 4000}zz_top"} | others)
    query = "alpha beta gamma delta zz_top unheard unseen unknown"
    assert any("named" in found(client.recall(query=query, page=page)) for page in range(1, 13))


def test_further_matches_get_a_line_each_with_an_id_that_recalls_them(client):
    removed(client, {f"run{number}": f"build failed\non shard {number}" for number in range(10, 22)})
    lines = client.recall(query="build failed").partition("page 2.]\n")[2].splitlines()[:6]
    assert [re.search(r"Read (\w+) .* on shard (\d+)", line).groups() for line in lines] == [
        (f"run{number}", str(number)) for number in range(17, 11, -1)
    ]
    assert found(client.recall(id=lines[-1].split()[0])) == ["run12"]


@pytest.mark.parametrize("filler", ["worker reported an error\n", "worker error 错误已被记录下来 "])
def test_of_huge_results_the_densest_passage_is_shown_first_and_the_answer_is_short(client, filler):
    text = f"the quota is fine\n{filler * 3000}worker error: disk quota reached\n{filler * 300}"
    removed(client, {f"big{number}": text for number in range(5)})
    answer = client.recall(query="worker quota error on disk")
    assert answer.partition("[More")[0].count("disk quota reached") == 4 and estimate_tokens(answer) < 3100
    assert answer.index("--- result ---") < answer.index("--- call Read ---")


def test_an_earlier_search_is_not_found_by_its_own_words(client):
    removed(client, {"first": log("a")})
    client.recall(query="purple giraffe")
    client.ask()
    client.type("Go on.")
    assert "Snipped" in client.snip("Nothing removed matches")
    assert "Nothing removed matches" in client.recall(query="purple giraffe")


def test_what_a_provider_has_encrypted_is_not_given_back(client):
    page = {
        "type": "web_search_result",
        "url": "https://a.test",
        "title": "Tide tables",
        "encrypted_content": "c2VhbGVk",
    }
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
    result = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [page]}
    client.type("Start.")
    client.play(raw(search), raw(result), call("Read", file_path="a"), results=[log("a")])
    client.ask()
    answer = client.session.recall(client.sent.tag_of("END-a"))
    assert "Tide tables" in answer and "c2VhbGVk" not in answer
