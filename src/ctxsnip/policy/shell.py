"""A command line, read just well enough to shorten it, and to see which files it shows or writes. Nothing runs one."""

import re
from typing import NamedTuple

_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? ?['"]?([A-Za-z_]\w{0,63}+)""")
_TOKEN = re.compile(
    r"""#[^\n]*+|&&|\|\||[;|\n]|&(?!\S)|(?:[^\s;|&"'\\]|\\.|&(?![&\s])|"(?:[^"\\]|\\.)*+"|'[^']*+'|["'])++""", re.S
)
_SEPARATORS = {"&&", "||", ";", "|", "&", "\n"}
_BARE_WORD = re.compile(r"[A-Za-z][\w:-]{0,23}")
_NO_FILE = re.compile(r"[-+<>$&]|\d+>|[\d,$;p]+$|/.*/.?$|/dev/")
_DOCUMENT = re.compile(r"\.(?:mdx?|markdown|txt|rst|adoc|pdf|docx?)$")
_REDIRECT = re.compile(r"1?>>?(?!&|/dev/null)")
_VIEWERS = {"cat", "sed", "nl", "head", "tail", "less", "more", "bat", "type", "Get-Content"}
_LOOKERS = _VIEWERS | {"cd", "echo", "grep", "rg", "ls", "tree", "wc", "sort", "uniq", "cut", "pwd", "which", "diff"}
_GIT_LOOKS = {"diff", "log", "show", "status", "blame", "grep", "ls-files"}
_MOVERS = {"git", "rm", "mv", "cp", "touch", "ln", "chmod", "find", "tee"}
_SHELLS = re.compile(r"\b(?:ba|z|s)?sh\b")
_MOST_READ = 20_000
# In characters: a line that stands as it is, and one of its words. A longer line keeps a few words of each command.
_LONGEST_LINE, _LONGEST_WORD = 120, 48
_BARE_WORDS, _OTHER_WORDS, _MOST_COMMANDS = 8, 1, 16


class Command(NamedTuple):
    """One program with its arguments, and the sign that comes before it."""

    after: str
    words: list[str]

    @property
    def _edits_in_place(self) -> bool:
        return self.words[0] in ("sed", "perl") and any(word.startswith(("-i", "-pi", "--in-")) for word in self.words)

    @property
    def only_looks(self) -> bool:
        program, *arguments = self.words
        if self.written or any("$(" in word or "`" in word for word in arguments if not word.startswith("'")):
            return False
        if program == "git":
            return bool(arguments) and arguments[0] in _GIT_LOOKS
        if program == "find":
            return not any(word.startswith(("-delete", "-exec", "-ok")) for word in arguments)
        return program in _LOOKERS and not self._edits_in_place

    @property
    def shown(self) -> list[str]:
        """The paths of the files that it prints. Any program that is given a document is taken to."""
        program = self.words[0].lstrip("(")
        if self.after == "|" or self.written:
            return []
        if self.words[:2] == ["git", "show"]:
            return [word.partition(":")[2] for word in _files(self.words[2:]) if ":" in word]
        if program in _VIEWERS:
            return _files(self.words[1:])
        return [] if program in _LOOKERS or program in _MOVERS else [*filter(_DOCUMENT.search, _files(self.words[1:]))]

    @property
    def written(self) -> list[str]:
        """The paths of the files that it plainly changes."""
        words = self.words
        if words[0] == "tee" or self._edits_in_place:
            return _files(words[1:] if words[0] == "tee" else words[-1:])
        signs = ((found, at) for at, word in enumerate(words) if word[0] in "1>" and (found := _REDIRECT.match(word)))
        return _files([found.string[found.end() :] or "".join(words[at + 1 : at + 2]) for found, at in signs])


def _files(words: list[str]) -> list[str]:
    return [word for word in (word.strip("\"')") for word in words) if word and not _NO_FILE.match(word)]


def commands_in(line: str) -> list[Command]:
    line = _less_documents(line) if "<<" in line else line
    line = line if len(line) <= _MOST_READ else f"{line[: _MOST_READ // 2]} … {line[-_MOST_READ // 2 :]}"
    found = [Command("", [])]
    for token in _TOKEN.findall(line.replace("\\\n", " ")):
        if token in _SEPARATORS:
            found += [Command(";" if token == "\n" else token, [])] if found[-1].words else []
        elif not token.startswith("#"):
            found[-1].words.append(token)
    return [each for each in found if each.words]


def _less_documents(line: str) -> str:
    """Leave out the text of here-documents, unless a shell is to run it."""
    rows, end, runs = list[str](), "", False
    for row in line.split("\n"):
        if end and row.strip() == end:
            end = ""
        elif not end or runs:
            rows.append(row)
            if not end and (found := _HERE_DOCUMENT.search(row)):
                end, runs = found[1], bool(_SHELLS.search(row, 0, found.start())) and ">" not in row
    return "\n".join(rows)


def folder(commands: list[Command]) -> str:
    """Return where the line goes before it does anything."""
    opening = commands[0].words if len(commands) > 1 else []
    return opening[1].strip("\"'") if len(opening) == 2 and opening[0] == "cd" else ""


def shortened(commands: list[Command]) -> str:
    """Return the line in few words. Each command keeps its program and its verb, wherever in the line it stands."""
    commands = commands[1:] if folder(commands) else commands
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
        # A flag such as --force or --hard is part of the verb, and a last quotation may be a command of its own.
        is_flag = word.startswith("-") and len(word) <= _LONGEST_WORD // 3 and len(words) < 2 * _BARE_WORDS
        if is_flag or (word is command.words[-1] and word[0] in "\"'") or left[is_bare] > 0:
            left[is_bare] -= not is_flag
            words.append(_clipped(word))
        elif not words[-1].endswith("…"):
            words.append("…")
    return command._replace(words=words)


def _clipped(word: str) -> str:
    if len(word) <= _LONGEST_WORD + _LONGEST_WORD // 2:
        return word
    # A path is known by its end, and a text by both.
    if "/" in word.replace("\\", "/") and not any(each in word for each in " \n|"):
        return f"…{word[-_LONGEST_WORD:]}"
    return f"{word[: _LONGEST_WORD * 2 // 3]}…{word[-_LONGEST_WORD * 2 // 3 :]}"


def _joined(commands: list[Command]) -> str:
    words = [word for each in commands for word in (each.after, *each.words)][1:]
    return " ".join(" ".join(words).split())
