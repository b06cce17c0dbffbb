"""Open and snip every saved conversation in a folder, and check the results.

    python -m benchmarks.transcript_check FOLDER

Each file must read the same with CRLF, a BOM, blank lines or a torn last line. Each snipped copy must keep all that was
typed, and make a request that the strict fake provider accepts.
"""

import re
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

from ctxsnip.core.codec import Json, dumps
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.transcripts.detect import read_transcript
from ctxsnip.transcripts.lines import read_lines
from ctxsnip.transcripts.opening import open_transcript
from ctxsnip.transcripts.snipping import snip_transcript
from tests.fakes import Anthropic, Chat, Rejected, Responses


def content(path: Path) -> list[list[Json]]:
    return [[message.payload for message in stretch.messages] for stretch in read_transcript(path).stretches]


def resaved(path: Path, is_body: bool) -> dict[str, bytes]:
    data = b"".join(line for _, line in read_lines(path))
    forms = {"crlf": data.replace(b"\n", b"\r\n"), "bom": b"\xef\xbb\xbf" + data, "blank": data.replace(b"\n", b"\n\n")}
    return forms if is_body else forms | {"torn": data + b'{"type":"user","mess'}


def typed(path: Path | str) -> list[str]:
    session = open_transcript(path).session
    spoken = (message for message in session.model_view() if session.dialect.describe(message).typed)
    return [part.text for message in spoken for part in session.dialect.parts(message) if part.kind == "text"]


def send(path: str) -> None:
    """The fakes made none of the signatures, so they get the history without its reasoning."""
    transcript = read_transcript(path)
    messages = [message.payload for message in transcript.stretches[-1].messages]
    body = {"model": transcript.model, "max_tokens": 9, "messages": [*messages, {"role": "user", "content": "Go on."}]}
    if transcript.dialect == "anthropic":
        for message in messages:
            said = [block for block in message["content"] if block["type"] != "thinking"]
            message["content"] = said or [{"type": "text", "text": "(thought)"}]
        names = set(re.findall(r'"tool_name":"([^"]+)"', dumps(messages).decode()))
        tools = [{"name": name, "input_schema": {"type": "object"}} for name in {"Read", *names}]
        Anthropic().respond(body | {"tools": tools})
    elif transcript.dialect == "responses":
        items = [item for item in body["messages"] if item.get("type") not in ("reasoning", "compaction")]
        Responses().respond({"model": transcript.model, "input": items})
    else:
        Chat().respond(body | {"model": "gpt-4o"})


def main() -> None:
    counts: Counter[str] = Counter()
    ratios: dict[str, list[float]] = {}
    faults = []
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(Path(sys.argv[1]).rglob("*.json*")):
            opened, clean, said = open_transcript(path), content(path), typed(path)
            counts["opened"] += 1
            for name, data in resaved(path, opened.transcript.format == "body").items():
                (copy := Path(scratch, "copy")).write_bytes(data)
                faults += [f"{path.name}: reads differently with {name}"] * (content(copy) != clean)
            for name, budget in (("auto", None), ("budget of half", opened.session.tokens // 2)):
                try:
                    snipped = snip_transcript(path, auto=True, budget=budget, output=scratch)
                    send(snipped.path)
                except CtxsnipError:
                    counts[f"{name}: nothing to cut"] += 1
                    continue
                except Rejected as error:
                    faults.append(f"{path.name}, {name}: rejected: {error}")
                counts[f"{name}: out of reach"] += bool(budget and snipped.tokens_after > budget)
                ratios.setdefault(f"{opened.transcript.format}, {name}", []).append(
                    snipped.tokens_after / snipped.tokens_before
                )
                kept = "\n".join(typed(snipped.path))
                faults += [f"{path.name}, {name}: lost {text[:60]!r}" for text in said if text not in kept]
    print(dict(+counts))
    for name, values in ratios.items():
        print(f"{name}: {len(values)} snipped, to a median of {statistics.median(values):.2f} of their tokens")
    print(*faults, f"{len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
