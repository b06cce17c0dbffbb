"""Instructions that clients slip in beside or inside tool results, in any dialect."""

import re

_OPEN, _CLOSE = "<system-reminder>", "</system-reminder>"
_INSTRUCTIONS = (_OPEN, "Base directory for this skill:", "<skill_content", "<skill>", "# AGENTS.md instructions")
# Reminders that speak of their moment only. Any other is taken to be an instruction.
_PASSING = re.compile(
    r"<system-reminder>\s*(<total_tokens>[^<]*</total_tokens>\s*</system-reminder>"
    r"|Whenever you read a file|The (TodoWrite tool hasn't|task tools haven't) been used|Warning: the file exists)"
)


def is_instruction(text: str) -> bool:
    """Whether a text block is the client's doing and holds nothing that was typed."""
    text = text.strip()
    if not text.startswith(_OPEN):
        return text.startswith(_INSTRUCTIONS)
    return text.endswith(_CLOSE) and not any(
        after.partition(_OPEN)[0].strip() for after in text.split(_CLOSE)[1:] if _OPEN in after
    )


def is_passing(text: str) -> bool:
    text = text.strip()
    return bool(_PASSING.match(text)) and text.count(_OPEN) == 1 and text.endswith(_CLOSE)


def instructions_in(result: str) -> str:
    """Return what must outlive a result: all of a skill, or the lasting reminders at its end.

    These stay inside a result. Lifting them out would let any web page pose as the user.
    """
    if result.startswith("<skill_content"):
        return result
    kept: list[str] = []
    end = len(result.rstrip())
    while result.endswith(_CLOSE, 0, end) and (start := result.rfind(_OPEN, 0, end)) >= 0:
        if not is_passing(result[start:end]):
            kept.append(result[start:end])
        end = start
        while end and result[end - 1].isspace():
            end -= 1
    return "\n\n".join(reversed(kept))


def in_place_of(result: str, placeholder: str) -> str:
    kept = instructions_in(result)
    return f"{placeholder}\n\n{kept}" if kept else placeholder
