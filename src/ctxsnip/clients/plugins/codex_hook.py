"""ctxsnip in Codex, as a hook before each prompt and after each turn. It imports little, since Codex waits for it.

python -I -S codex_hook.py [ADDRESS_FILE]
"""

import json
import os
import socket
import sys

_GLANCE_SECONDS, _COMMAND_SECONDS = 2, 120
_ID_LENGTH = 36
# Codex refuses a slash command that it does not know, but lets two slashes through, or one after a space.
_NAMES = ("//ctxsnip", "/ctxsnip")
_GONE = "the proxy does not answer. `ctxsnip doctor` checks the set-up."


def _ask(address_file: str, event: dict[str, str], command: str | None) -> tuple[list[str], str]:
    with open(address_file, "rb") as file:
        address = json.load(file)
    host, port = address["url"].removeprefix("http://").rsplit(":", 1)
    # A conversation is a thread, and several may share a session. The transcript's name ends in the thread's id,
    # and after a rewind in a further id, behind an underscore.
    name = os.path.basename(event.get("transcript_path") or "").removesuffix(".jsonl")
    thread = name.partition("_")[0][-_ID_LENGTH:] or event["session_id"]
    body = json.dumps({"client": "codex", "session": thread, "folder": event["cwd"], "command": command, "warns": True})
    head = f"POST /ctxsnip/plugin HTTP/1.0\r\nx-ctxsnip-secret: {address['secret']}\r\ncontent-length: {len(body)}"
    patience = _GLANCE_SECONDS if command is None else _COMMAND_SECONDS
    with socket.create_connection((host, int(port)), patience) as connection, connection.makefile("rb") as response:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        answer = json.loads(response.read().partition(b"\r\n\r\n")[2])
    return answer["news"], answer["text"]


def main() -> None:
    event = json.load(sys.stdin.buffer)
    installed, of_this_run = sys.argv[1:], os.environ.get("CTXSNIP_CODEX_PLUGIN", "")
    if installed and of_this_run:  # `run` has brought a hook of its own, and a command must not be carried out twice
        return
    name, *rest = event.get("prompt", "").split(maxsplit=1) or [""]
    command = "".join(rest) if name in _NAMES else None
    try:
        news, text = _ask(installed[0] if installed else of_this_run, event, command)
    except (OSError, ValueError, KeyError, TypeError):
        news, text = [], _GONE
    answer = {"systemMessage": "\n".join(f"ctxsnip: {line}" for line in news)} if news else {}
    if command is not None:  # a blocked prompt never reaches the model
        answer |= {"decision": "block", "reason": f"ctxsnip: {text}"}
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
