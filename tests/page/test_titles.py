"""What a conversation is called, in `sessions` and on the page."""

import json

import pytest
from click.testing import CliRunner

from ctxsnip import Session
from ctxsnip.cli.main import main
from tests.harness import text, user

CAVEAT = "<local-command-caveat>Caveat: do not respond to these messages.</local-command-caveat>"
MODEL = "<command-name>/model</command-name>\n <command-message>model</command-message>\n <command-args></command-args>"
PRINTED = "<local-command-stdout>Set model to Opus</local-command-stdout>"
REVIEW = (
    "<command-message>review</command-message>\n<command-name>/review</command-name>\n<command-args>41</command-args>"
)
SUMMARY = "This session is being continued from a previous conversation.\n\nThe port was wrong."


@pytest.mark.parametrize(
    ("prompts", "title"),
    [
        ([[REVIEW]], "/review 41"),
        ([[CAVEAT, MODEL, PRINTED, "Fix the port."]], "Fix the port."),
        ([[CAVEAT, MODEL, PRINTED]], "/model"),
        ([["<bash-input>ls</bash-input>", "<bash-stdout>a.py</bash-stdout>"], ["Fix a.py."]], "Fix a.py."),
        ([["<ide_opened_file>The user opened a.py.</ide_opened_file>", "Fix it."]], "Fix it."),
        ([["<system-reminder>Be brief.</system-reminder>\nFix it."]], "Fix it."),
        ([["# Context from my IDE setup:\n\n## Open tabs:\n- a.py\n\n## My request for Codex:\nFix it."]], "Fix it."),
        ([["Why is <div>this</div> red?"]], "Why is <div>this</div> red?"),
        ([[SUMMARY]], "Continued: The port was wrong."),
        ([[SUMMARY + "\nSummary:\n1. **Primary Request and Intent:** Mend it."]], "Continued: Mend it."),
        ([[SUMMARY], ["Now the host."]], "Now the host."),
    ],
)
def test_a_title_is_what_was_typed_less_the_clients_markup(tmp_path, prompts, title):
    reply = {"role": "assistant", "content": "Done."}
    messages = [each for texts in prompts for each in (user([*map(text, texts)]), reply)][:-1]
    Session("talk", store=tmp_path).prepare(model="m", messages=messages)
    listed = json.loads(CliRunner().invoke(main, ["sessions", "--json", "--store", str(tmp_path)]).stdout)
    assert [row["first_prompt"] for row in listed] == [title]
