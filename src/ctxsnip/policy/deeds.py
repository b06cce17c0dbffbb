"""What a search needs to know of a call."""

import re

from ctxsnip.core.facts import Part
from ctxsnip.engine.sections import Deed
from ctxsnip.engine.words import Kind
from ctxsnip.policy.actions import action_of, files_in

_SHELL_EDIT = re.compile(r"\bsed -i|\b(?:cat|tee) [^;&|]*>")


def deed_of(call: Part) -> Deed:
    action = action_of(call)
    kind: Kind | None = None
    if action.looks:
        kind = "read" if action.files else "search"
    elif action.kind == "edit" or (action.kind == "shell" and _SHELL_EDIT.search(action.target)):
        kind = "edit"
    elif action.kind == "shell":
        kind = "run"
    return Deed(kind, f"{action.tool} {action.target}", action.purpose, action.files or files_in(action.target))
