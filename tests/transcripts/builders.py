"""Small transcripts, written the way that the clients write them."""

import copy
import json
import uuid
from datetime import UTC, datetime

START = 1_790_000_000


def stamp(seconds):
    return datetime.fromtimestamp(START + seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def noise(word, size=6000):
    return " ".join(f"{word} line {n} of the output" for n in range(size // (len(word) + 22)))


def text(words):
    return {"type": "text", "text": words}


def thinking(signature="sig"):
    return {"type": "thinking", "thinking": "", "signature": signature}


def call(call_id, name="Read", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments or {"file_path": f"/{call_id}.txt"}}


def wire(stretch):
    return [copy.deepcopy(message.payload) for message in stretch.messages]


def rows_of(path):
    with open(path, encoding="utf-8") as file:
        return [json.loads(line) for line in file]


class Rows:
    def __init__(self):
        self.rows, self.now, self.tokens = [], 0, 3000
        self.session_id = "11111111-2222-4333-8444-555555555555"

    def dump(self):
        return b"".join(json.dumps(row).encode() + b"\n" for row in self.rows)

    def save(self, folder, name="saved.jsonl"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(self.dump())
        return folder / name


class Claude(Rows):
    """Each method adds rows under the last one, or under `parentUuid`, and returns the uuid of the last."""

    def __init__(self, model="claude-opus-4-6", lifetime="5m", **common):
        super().__init__()
        self.model, self.lifetime, self.common, self.tip = model, lifetime, common, None

    def add(self, kind, **fields):
        self.now += 2
        name = str(uuid.uuid5(uuid.NAMESPACE_OID, str(len(self.rows))))
        row = {"parentUuid": self.tip, "isSidechain": False, "type": kind, "uuid": name, "timestamp": stamp(self.now)}
        self.rows.append(row | {"sessionId": self.session_id, "cwd": "/project"} | self.common | fields)
        self.tokens += len(json.dumps(fields["message"]["content"])) // 3 if kind in ("user", "assistant") else 0
        self.tip = self.rows[-1]["uuid"]
        return self.tip

    def typed(self, words, **fields):
        return self.add("user", message={"role": "user", "content": words}, **fields)

    def reply(self, *blocks, message_id=None, **fields):
        message = {"id": message_id or f"msg_{len(self.rows)}", "role": "assistant", "model": self.model}
        usage = {"input_tokens": 3, "cache_read_input_tokens": self.tokens - 503, "cache_creation_input_tokens": 500}
        usage["cache_creation"] = {
            f"ephemeral_{life}_input_tokens": 500 * (life == self.lifetime) for life in ("5m", "1h")
        }
        for number, block in enumerate(blocks, 1):
            piece = message | {"content": [block], "usage": usage | {"output_tokens": 20 * number}}
            self.add("assistant", message=piece, **fields)
            fields.pop("parentUuid", None)
        return self.tip

    def result(self, call_id, output, **fields):
        content = [{"type": "tool_result", "tool_use_id": call_id, "content": output}]
        return self.add(
            "user", message={"role": "user", "content": content}, toolUseResult={"stdout": output}, **fields
        )

    def round(self, name, output=None, **arguments):
        self.reply(thinking(f"sig-{name}"), call(name, **arguments))
        return self.result(name, output or noise(name))

    def compact(self, summary, kept=None):
        """`kept` is the first and the last row of the segment that stays."""
        boundary = {
            "subtype": "compact_boundary",
            "logicalParentUuid": self.tip,
            "compactMetadata": {"trigger": "auto"},
        }
        self.add("system", parentUuid=None, **boundary)
        self.tokens = 3000
        anchor = self.typed(f"This session is being continued from a previous conversation. {summary}")
        if kept:
            segment = {"headUuid": kept[0], "anchorUuid": anchor, "tailUuid": kept[1]}
            boundary["compactMetadata"]["preservedSegment"] = segment
        return anchor


class Codex(Rows):
    def __init__(self, model="gpt-5.5"):
        super().__init__()
        self.total = 0
        meta = {"id": self.session_id, "timestamp": stamp(0), "cwd": "/project", "source": "cli"}
        self.add("session_meta", meta | {"originator": "codex", "cli_version": "0.140.0"})
        self.add("turn_context", {"model": model})

    def add(self, kind, payload):
        self.now += 2
        self.rows.append({"timestamp": stamp(self.now), "type": kind, "payload": payload})

    def item(self, kind, **fields):
        self.tokens += len(json.dumps(fields)) // 4
        self.add("response_item", {"type": kind} | fields)

    def event(self, kind, **fields):
        self.add("event_msg", {"type": kind} | fields)

    def count(self):
        self.total += self.tokens
        last = {"input_tokens": self.tokens, "cached_input_tokens": self.tokens - 200, "output_tokens": 30}
        self.event("token_count", info={"total_token_usage": {"input_tokens": self.total}, "last_token_usage": last})

    def typed(self, words):
        self.item("message", role="user", content=[{"type": "input_text", "text": words}])
        self.event("user_message", message=words)

    def say(self, words):
        self.event("agent_message", message=words)
        self.item("message", role="assistant", content=[{"type": "output_text", "text": words}])
        self.count()

    def round(self, name, output=None):
        self.item("reasoning", summary=[], encrypted_content=f"sealed-{name}")
        self.item("function_call", name="exec_command", call_id=name, arguments=json.dumps({"cmd": f"cat {name}.txt"}))
        self.count()
        self.event("exec_command_end", call_id=name, stdout=output or noise(name))
        self.item("function_call_output", call_id=name, output=output or noise(name))


def worked(saved, names=("alpha", "beta", "gamma")):
    """A prompt, a round for each name, and a conclusion."""
    saved.typed("Why does the service fail?")
    for name in names:
        saved.round(name)
    if isinstance(saved, Codex):
        saved.say("The port is wrong.")
    else:
        saved.reply(thinking("sig-last"), text("The port is wrong."))
    return saved
