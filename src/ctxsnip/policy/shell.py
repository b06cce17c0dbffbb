"""A command line, read just well enough to shorten it and to see which files it shows. Nothing here runs one."""

import re
from typing import NamedTuple

_HERE_DOCUMENT = re.compile(r"""<<-? ?(['"]?)(\w+)\1([^\n]*)\n.*?(?:\n\s*\2\b|\Z)""", re.S)
_TOKEN = re.compile(r"""&&|\|\||[;|\n]|(?:[^\s;|&"'\\]|\\.|&(?!&)|"(?:[^"\\]|\\.)*+"|'[^']*+'|["'])++""", re.S)
_SEPARATORS = {"&&", "||", ";", "|", "\n"}
_BARE_WORD = re.compile(r"[A-Za-z][\w:-]{0,23}")
_NO_FILE = re.compile(r"[-+<>$]|\d+>|[\d,$;p]+$|/.*/.?$")
_VIEWERS = {"cat", "sed", "nl", "head", "tail", "less", "more", "bat", "type", "Get-Content"}
_LOOKERS = _VIEWERS | {"cd", "echo", "grep", "rg", "ls", "tree", "wc", "sort", "uniq", "cut", "pwd", "which", "diff"}
_GIT_LOOKS = {"diff", "log", "show", "status", "blame", "grep", "ls-files"}
_WRITES = re.compile(r"(?:-i|--in-place|1?>>?(?!&|/dev/null))")
_MOST_READ = 20_000
# In characters: a line that stands as it is, and one of its words. A longer line keeps a few words of each command.
_LONGEST_LINE, _LONGEST_WORD = 120, 48
_BARE_WORDS, _OTHER_WORDS, _MOST_COMMANDS = 4, 1, 16


class Command(NamedTuple):
    """One program with its arguments, and the sign that comes before it."""

    after: str
    words: list[str]

    @property
    def only_looks(self) -> bool:
        program, *arguments = self.words
        if any(word.startswith((">", "1>")) and _WRITES.match(word) for word in arguments):
            return False
        if program == "git":
            return bool(arguments) and arguments[0] in _GIT_LOOKS
        if program == "find":
            return not any(word.startswith(("-delete", "-exec", "-ok")) for word in arguments)
        return program in _LOOKERS and not (program == "sed" and any(map(_WRITES.match, arguments)))

    @property
    def shown(self) -> list[str]:
        """The paths of the files that it prints."""
        if self.words[0] not in _VIEWERS or self.after == "|" or not self.only_looks:
            return []
        words = (word.strip("\"'") for word in self.words[1:])
        return [word for word in words if word and not _NO_FILE.match(word)]


def commands_in(line: str) -> list[Command]:
    line = _HERE_DOCUMENT.sub(r"<<\2\3", line) if "<<" in line else line
    line = line if len(line) <= _MOST_READ else f"{line[: _MOST_READ // 2]} … {line[-_MOST_READ // 2 :]}"
    found = [Command("", [])]
    for token in _TOKEN.findall(line.replace("\\\n", " ")):
        if token not in _SEPARATORS:
            found[-1].words.append(token)
        elif found[-1].words:
            found.append(Command(";" if token == "\n" else token, []))
    return [each for each in found if each.words and not each.words[0].startswith("#")]


def shortened(commands: list[Command]) -> str:
    """Return the line in few words. Each command keeps its program and its verb, wherever in the line it stands."""
    commands = commands[1:] if len(commands) > 1 and commands[0].words[0] == "cd" else commands
    line = _joined([each._replace(words=[*map(_clipped, each.words)]) for each in commands])
    if len(line) <= _LONGEST_LINE:
        return line
    telling = [each for each in commands if not each.only_looks or each.shown] or commands[:2]
    briefs = list({" ".join(brief.words): brief for brief in map(_brief, telling)}.values())
    if len(briefs) > _MOST_COMMANDS:
        briefs[_MOST_COMMANDS // 2 : -_MOST_COMMANDS // 2] = [Command(";", ["…"])]
    return _joined(briefs) + (" …" if len(telling) < len(commands) and not briefs[-1].words[-1].endswith("…") else "")


def _brief(command: Command) -> Command:
    left, words = {True: _BARE_WORDS, False: _OTHER_WORDS + command.only_looks}, list[str]()
    for word in command.words:
        is_bare = bool(_BARE_WORD.fullmatch(word))
        # A flag such as --force or --hard is part of the verb.
        if word.startswith("-") and len(word) <= _LONGEST_WORD // 3 and len(words) < 2 * _BARE_WORDS:
            words.append(word)
        elif left[is_bare] > 0:
            left[is_bare] -= 1
            words.append(_clipped(word))
        elif not words[-1].endswith("…"):
            words.append("…")
    return command._replace(words=words)


def _clipped(word: str) -> str:
    if len(word) <= _LONGEST_WORD:
        return word
    # A path is known by its end, and a text by its start.
    is_path = "/" in word.replace("\\", "/") and not any(each in word for each in " \n|")
    return f"…{word[-_LONGEST_WORD:]}" if is_path else f"{word[:_LONGEST_WORD]}…"


def _joined(commands: list[Command]) -> str:
    words = [word for each in commands for word in (each.after, *each.words)][1:]
    return " ".join(" ".join(words).split())
