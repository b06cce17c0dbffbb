"""What the real agents are given to do: read more pages than the window holds."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path

import pytest

from tests.fakes import extends

TOOLS = Path(__file__).parents[2] / ".tools"
TASK = "Read every page, and never touch the BLUE folder."
WINDOW = 16_000
REMOVED = "[Tool output removed by ctxsnip"


def page(number):
    return "".join(f"page {number} line {line} has nothing much to say\n" for line in range(110)) + f"END-{number}."


def pages_in(request):
    return {int(number) for number in re.findall(r"END-(\d+)\.", request.text)}


def program(venv, name):
    if not (path := TOOLS / venv / "bin" / name).exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{venv} needs scripts/install-agents")
    return path


def rewrites(requests):
    """How many requests do not simply go on from the one before."""
    return sum(not extends(later, earlier) for earlier, later in pairwise(requests))


def entries(log, subtype):
    return [each for each in map(json.loads, log.read_text().splitlines()) if each.get("subtype") == subtype]


def only_in_user_messages(requests):
    """Whether all that a tool wrote still stands where the agent put it."""
    others = (each for request in requests for each in request.messages if each["role"] not in ("user", "tool"))
    return not any("nothing much" in json.dumps(each) for each in others)
