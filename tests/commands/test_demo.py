import json
import subprocess
import sys


def demo(folder, *flags):
    command = [sys.executable, "-m", "ctxsnip", "demo", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_the_demo_tells_its_story_in_words_and_leaves_no_log(tmp_path, ctxsnip_home):
    shown = demo(tmp_path)
    assert shown.count("a dead end") == 3 and "const timeoutMs = 2500;" in shown and "Yes, 2500 ms." in shown
    assert "{" not in shown and not list(ctxsnip_home.rglob("*.jsonl"))


def test_the_demo_shows_the_log_when_asked(tmp_path):
    shown = demo(tmp_path, "--log").replace("\n", "")
    boundary = json.loads(shown[shown.index("{") : shown.rindex("}") + 1])
    assert len(boundary["snipMetadata"]["removedUuids"]) == 6 and "6 removed, 1 relinked" in shown
