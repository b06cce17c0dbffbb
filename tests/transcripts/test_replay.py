import json
import lzma
import os

import pytest
from click.testing import CliRunner

from ctxsnip.cli.main import main
from tests.transcripts.builders import Claude, Codex, call, noise, text

PRICES = ("--price", "input=5")


def long_run(saved, rounds=70, pause=0):
    saved.typed("Tidy the project.")
    for number in range(rounds):
        saved.round(f"step{chr(97 + number % 26)}{chr(97 + number // 26)}")
        saved.now += pause * (number % 2)
        if number % 10 == 9:
            saved.say("Done so far.") if isinstance(saved, Codex) else saved.reply(text("Done so far."))
            saved.typed("Go on.")
    return saved


def run(*words, status=0):
    result = CliRunner().invoke(main, ["replay", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def figures(*words):
    return json.loads(run(*words, "--json").stdout)


@pytest.mark.parametrize("client", [Claude, Codex])
def test_a_long_noisy_conversation_would_have_cost_less(tmp_path, client):
    found = figures(long_run(client()).save(tmp_path))

    assert (found["conversations"], found["requests"], found["unreadable"]) == (1, 77, [])
    assert found["cuts"] > 0
    assert found["tokens"] < found["bill"] < 0.95
    assert found["plain_cost"] - found["cost"] == pytest.approx(found["saved_by_cuts"], abs=0.001)


def test_the_plain_bill_is_what_the_cache_rules_make_of_the_recorded_sizes(tmp_path):
    saved = long_run(Claude(), rounds=9)
    usages = [row["message"]["usage"] for row in saved.rows if row["type"] == "assistant"][1::2]
    prompts = [usage["cache_read_input_tokens"] + 503 for usage in usages]
    dollars = (prompts[-1] * 6.25 + sum(prompts[:-1]) * 0.5 + 9 * 40 * 25) / 1e6

    found = figures(saved.save(tmp_path), *PRICES)

    assert found["plain_cost"] == pytest.approx(dollars, rel=0.02)
    assert found["plain_prompt_tokens"] == pytest.approx(sum(prompts), rel=0.02)


def test_with_no_automatic_cuts_our_tools_and_tags_show_as_a_loss(tmp_path):
    path = long_run(Claude(), rounds=12).save(tmp_path)

    assert 1 < figures(path, "--no-auto")["bill"] < 1.05
    assert "% more" in run(path, "--no-auto").stdout


def test_the_lifetime_saves_only_where_the_transcript_shows_the_short_one(tmp_path):
    short, long = (long_run(Claude(lifetime=life), pause=900).save(tmp_path / life) for life in ("5m", "1h"))

    assert figures(short)["saved_by_lifetime"] > 0
    assert (figures(long)["saved_by_lifetime"], figures(long)["hour_requests"]) == (0, 77)
    assert figures(short, "--ttl", "1h")["cost"] == figures(long)["cost"]


def test_a_call_that_needs_removed_text_is_charged_a_recall(tmp_path):
    def ending_with(name):
        saved = Claude()
        saved.typed("Look around.")
        saved.round("first", noise("first") + "\nrare_symbol_name")
        long_run(saved).reply(call("last", name="Grep", pattern=name))
        return figures(saved.save(tmp_path))

    needed, invented = ending_with("rare_symbol_name"), ending_with("some_symbol_name")

    assert (needed["recalls"], invented["recalls"]) == (1, 0)
    assert needed["cost"] > invented["cost"]


def test_a_conversation_beyond_the_listed_window_is_not_credited_for_fitting_it(tmp_path):
    path = long_run(Claude(model="claude-haiku-4-5"), rounds=120).save(tmp_path)

    assert figures(path, "--keep-tool", "Read")["cuts"] == 0
    assert figures(path) == figures(path, "--window", "1000000")


def compacting(*, mid_turn, rounds):
    saved = Claude()
    saved.typed("Tidy the project.")
    for stretch in range(3):
        for number in range(rounds):
            saved.round(f"step{stretch}x{number}", noise("step", 18_000))
        if not mid_turn:
            saved.reply(text("Done so far."))
        saved.compact(f"Part {stretch} is done. {noise('summary', 12_000)}")
    saved.reply(text("Done."))
    return saved


def test_the_client_alone_compacts_and_cuts_would_have_prevented_that(tmp_path):
    path = compacting(mid_turn=True, rounds=27).save(tmp_path)
    found = figures(path)

    assert found["compactions_avoided"] == 3
    assert found["plain_prompt_tokens"] / found["requests"] == pytest.approx(85_000, rel=0.1)
    assert "Compactions avoided" in run(path).stdout
    newer = figures(path, "--model", "claude-opus-5-6")
    assert newer["compactions_avoided"] == 1 and newer["thinking_tokens_saved"] > 0
    assert figures(path, "--no-auto")["compactions_avoided"] == 0


def test_a_compaction_that_cuts_could_only_put_off_does_not_count_as_avoided(tmp_path):
    path = compacting(mid_turn=True, rounds=27).save(tmp_path)
    found = figures(path, "--keep-tool", "Read")

    assert found["compactions_avoided"] == 0
    assert found["bill"] == pytest.approx(1, abs=0.05)


def test_a_compaction_that_a_person_asked_for_with_room_to_spare_stays(tmp_path):
    found = figures(compacting(mid_turn=False, rounds=12).save(tmp_path))

    assert found["compactions_avoided"] == 0
    assert found["plain_prompt_tokens"] / found["requests"] < 50_000


def test_by_default_the_users_own_history_is_played_on_several_cores(scratch_home):
    project = scratch_home / ".claude/projects/-project"
    long_run(Claude(), 3).save(project)
    long_run(Claude(isSidechain=True), 2).save(project / "saved/subagents", "agent-a.jsonl")
    old = long_run(Codex(), 4).save(scratch_home / ".codex/sessions/2027/01/02")
    os.utime(old, (0, 0))
    (project / "sessions-index.json").write_text("{}")
    (project / "unused.jsonl").write_text('{"type":"summary"}\n')
    (project / "broken.jsonl").write_text("oops\n")

    found = figures("--jobs", "2")

    assert (found["conversations"], found["requests"]) == (3, 9)
    assert [each["path"] for each in found["unreadable"]] == [str(project / "broken.jsonl")]
    assert found == figures("--jobs", "1")
    assert figures("--days", "7")["conversations"] == 2


def test_a_packed_body_is_played_and_a_missing_file_is_listed(tmp_path):
    messages = [{"role": role, "content": noise(role)} for role in ("user", "assistant") * 3]
    (tmp_path / "body.json.xz").write_bytes(
        lzma.compress(json.dumps({"model": "mystery", "messages": messages}).encode())
    )

    found = figures(tmp_path, tmp_path / "gone")

    assert (found["requests"], found["unpriced"]) == (3, 3)
    assert found["unreadable"] == [{"path": str(tmp_path / "gone"), "cause": "No such file or directory."}]
    assert "Prices are a guess for 3 requests (mystery)" in run(tmp_path).stdout


def test_the_report_calls_itself_an_estimate_and_keeps_prompts_as_text(tmp_path):
    saved = Claude()
    saved.typed("\x1b[2J[/red] \ud83d")
    shown = run(long_run(saved).save(tmp_path)).stdout

    assert "\\x1b[2J[/red]" in shown
    assert "\x1b" not in shown
    assert all(words in shown for words in ("estimates", "% less", "Saved by cuts", "ctxsnip run -- claude"))


def test_with_no_history_it_says_where_it_looked(scratch_home):
    assert str(scratch_home / ".claude/projects") in run(status=1).stderr
