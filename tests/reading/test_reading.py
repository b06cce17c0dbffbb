"""The blind reading's three commands, on made-up transcripts."""

import json
import re
import shutil

import pytest
from click.testing import CliRunner

from benchmarks.reading.__main__ import main
from ctxsnip.core.tools import SNIP
from tests.harness import log, noise
from tests.transcripts.builders import Claude, Codex, call, text

SECRET = "retry_limit_ms"
QUIET = {"next": "Edit the settings.", "recalls": [], "snip_unprompted": None, "snip_if_asked": None, "unclear": []}


def recorded(*, mid_turn):
    """After a long break, dull rounds are cut. One held a name that the next call uses. Four large ones stay."""
    saved = Claude()
    saved.typed("Why does the service fail?")
    for number in range(6):
        saved.round(f"dull{number}", log(f"dull{number}", 9000) + (f"\n{SECRET}" if number == 2 else ""))
    for number in range(12):
        saved.round(f"rich{number}", noise(f"rich{number}", 30_000 if number < 4 else 300))
    if not mid_turn:
        saved.reply(text("It is the settings."))
        saved.typed("Mend them.")
    saved.now += 7200
    saved.reply(text("FUTURE"), call("mend", "Bash", command=f"set {SECRET} 5"))
    saved.result("mend", "ok")
    for number in range(30):
        saved.round(f"after{number}", "ok", pattern=re.search(r"\b[a-f]\d\w{6}", noise("rich0"))[0] * (number == 20))
    return saved


def run(*words, fails=False):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.stderr if fails else result.stdout


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for name in "abc":
        recorded(mid_turn=False).save(folder / "busy", f"{name}.jsonl")
    recorded(mid_turn=True).save(folder / "quiet")
    return folder


@pytest.fixture
def folder(corpus, tmp_path):
    run("export", corpus, tmp_path / "reading", "--cuts", 2)
    return tmp_path / "reading"


def stops(folder):
    return json.loads((folder / "reading.json").read_text())["stops"]


def shown(folder, name="01"):
    return "".join(path.read_text() for path in sorted(folder.glob(f"read/{name}-*.txt")))


def tag_after(needle, request):
    return re.search(rf"{needle}\s+.*?\[id:(\w+)\]", request, re.S)[1]


def write(folder, part, name, value):
    (folder / part).mkdir(exist_ok=True)
    (folder / part / f"{name}.json").write_text(value if isinstance(value, str) else json.dumps(value))


def test_a_reader_gets_the_tools_and_the_whole_request_in_parts_and_nothing_else(folder):
    assert sorted((each["project"], each["mid_turn"]) for each in stops(folder).values()) == [
        ("busy", False),
        ("quiet", True),
    ]
    parts = [path.read_text() for path in sorted(folder.glob("read/01-*.txt"))]
    assert len(parts) > 1 and max(map(len, parts)) < 100_000
    assert "01-2.txt" in parts[0] and str(folder / "answers" / "01.json") in parts[-1]
    request = shown(folder)
    assert SNIP["description"] in request and re.search(r"service fail\?\s+\[id:\w{6}\]", request)
    assert all(noise(f"rich{number}", 30_000) in request for number in range(4))
    assert "FUTURE" not in request and SECRET not in request and "dull2" in request


def test_the_same_seed_gives_the_same_stops_and_another_wording_changes_nothing_else(corpus, folder, tmp_path):
    (wording := tmp_path / "wording.json").write_text('{"snip": "Tidy up."}')
    for name, more in [("seeded", ["--cuts", 2]), ("like", ["--like", folder])]:
        run("export", corpus, other := tmp_path / name, "--wording", wording, *more)
        assert stops(other) == stops(folder)
        assert shown(other) == shown(folder).replace(SNIP["description"], "Tidy up.").replace(str(folder), str(other))


def test_a_nudge_is_read_in_another_wording_and_its_snip_is_played_in_codexs_format(tmp_path):
    saved = Codex()
    saved.typed("Look around.")
    for number in range(45):
        saved.round(f"file{number}", noise(f"file{number}", 20_000 if 14 <= number < 20 else 3000))
    saved.save(tmp_path / "corpus")
    (wording := tmp_path / "w.json").write_text('{"nudge_opening": "[You hold {tokens}:", "nudge_closing": "Go.]"}')
    folder = tmp_path / "reading"
    run("export", tmp_path / "corpus", folder, "--cuts", 0, "--nudges", 1, "--window", 85_000, "--wording", wording)

    nudge = re.search(r"\[You hold [\d,]+:\n(.*)\nGo\.\]", shown(folder), re.S)[1]
    write(folder, "answers", "01", QUIET | {"snip_unprompted": {"message_ids": re.findall(r"^\w+", nudge, re.M)}})
    figures = json.loads(run("score", folder))["snip_unprompted"]
    assert (figures["after_a_nudge"], figures["made_at_once"]) == (1, 1) and figures["tokens"] < 1


def test_a_judge_gets_what_went_the_answer_and_the_next_steps(folder):
    write(folder, "answers", "01", QUIET)
    assert "1 of 2" in run("judge", folder)
    judged = (folder / "judge" / "01.txt").read_text()
    excerpts = judged.partition("in excerpts")[2].partition("########\n")[2].partition("########")[0]
    assert SECRET in excerpts and QUIET["next"] in judged and "FUTURE" in judged
    assert judged.endswith(f"\n{SECRET}\n") and len(judged) < 25_000


def test_the_score_counts_verdicts_checks_recalls_and_plays_snips(folder):
    first, last = (tag_after(f"END-rich{number}", shown(folder)) for number in (0, 3))
    snip = {"from": first, "to": last, "force": True}
    write(folder, "answers", "01", QUIET | {"recalls": [{"query": SECRET}], "snip_if_asked": snip})
    write(folder, "answers", "02", QUIET | {"recalls": [{"query": "zebra"}]})
    write(folder, "verdicts", "02", {"verdict": "silent harm", "why": "It guessed.", "rule": "Keep settings."})

    figures = json.loads(run("score", folder))
    assert figures["verdicts"] == {"harmless": 0, "needed a recall": 0, "silent harm": 1}
    assert (figures["not_judged"], figures["silent_harm_that_a_rule_could_prevent"]) == (["01"], ["02"])
    assert (figures["next_calls_needed_something_out_of_view"], figures["and_the_recalls_found_all_of_it"]) == (2, 1)
    played = figures["snip_if_asked"]
    assert played["tokens"] < 0.5 and played["bill"] < 1 and played["made_at_once"] == 1
    assert played["misses"]["with"] == played["misses"]["without"] + 1
    assert figures["snip_unprompted"]["readers"] == 0


def test_another_provider_can_price_the_snips(folder, tmp_path):
    (tmp_path / "provider.py").write_text(
        "from types import SimpleNamespace\n"
        "class Provider:\n"
        "    def __init__(self, binds): pass\n"
        "    def judge(self, body, betas, now):\n"
        "        tokens = 1 + 3 * ('END-rich1 ' in str(body).replace('\\\\n', ' '))\n"
        "        return SimpleNamespace(tokens=tokens, read=0, written=0, write_cost=0, faults=[])\n"
    )
    snip = {"message_ids": [tag_after("END-rich1", shown(folder))], "force": True}
    write(folder, "answers", "01", QUIET | {"snip_if_asked": snip})
    played = json.loads(run("score", folder, "--provider", tmp_path))["snip_if_asked"]
    assert played["tokens"] == round((4 + played["requests"]) / (4 * played["requests"]), 3)


@pytest.mark.parametrize(
    ("part", "name", "value", "said"),
    [
        ("answers", "01", "Sure! {", "01.json: JSON is malformed"),
        ("answers", "01", {"next": "Go."}, "missing required field `recalls`"),
        ("answers", "02", QUIET | {"snip_if_asked": {"from": "a"}}, "both `from` and `to`"),
        ("answers", "02", QUIET | {"recalls": [{}]}, "an `id` or a `query` - at `$.recalls[0]`"),
        ("answers", "7", QUIET, "no stop 7"),
        ("verdicts", "01", {"verdict": "fine", "why": "So.", "rule": None}, "'fine' - at `$.verdict`"),
    ],
)
def test_a_faulty_answer_is_named_with_its_fault(folder, part, name, value, said):
    write(folder, part, name, value)
    assert said in run("score", folder, fails=True)


def test_a_reading_is_never_overwritten_or_scored_against_other_requests(corpus, tmp_path):
    own, folder = shutil.copytree(corpus / "quiet", tmp_path / "corpus"), tmp_path / "reading"
    assert "no such request" in run("export", own, folder, "--most-tokens", 1000, fails=True)
    run("export", own, folder)
    assert "not empty" in run("export", own, folder, fails=True)
    write(folder, "answers", "01", QUIET)
    (own / "saved.jsonl").write_text((own / "saved.jsonl").read_text().replace("service", "server"))
    assert "no longer the request that was read" in run("score", folder, fails=True)
