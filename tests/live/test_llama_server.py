"""A long conversation through `ctxsnip serve` to a real local server, whose window no price list knows."""

import json
import random
import string

import pytest

from tests.fakes import cuts_in
from tests.live.dialects import Call, Chat, Messages, Responses
from tests.live.model import WORDS
from tests.live.servers import ctxsnip_serve, events_in, fetch, relaying

TASKS, FILES_A_TASK = 4, 20
READ = ("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]})


def contents(path):
    """Words and figures, at about as many characters a token as real text has."""
    chance = random.Random(path)
    lines = (f"{chance.randrange(10_000)}: {' '.join(chance.choices(WORDS, k=7))}" for _ in range(27))
    return "\n".join([f"This is {path}.", *lines])


class Agent:
    """A client that keeps its whole history, with ctxsnip's tools from /mcp. The test says what the model replies."""

    def __init__(self, port, relay, stream):
        self.port, self.relay, self.dialect, self.stream = port, relay, relay.dialect, stream
        listed = self.mcp("tools/list", {})["tools"]
        tools = [READ, *((f"ctxsnip_{each['name']}", each["description"], each["inputSchema"]) for each in listed)]
        self.head, self.history = self.dialect.head("You check files.", tools, stream)
        # The server has one model, and answers to any name.
        self.head |= {"model": "local", "stream": stream, self.dialect.limit: 512}
        self.usages = []

    def mcp(self, method, params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return json.loads(fetch(self.port, "/mcp", request)[2])["result"]

    def type(self, text):
        self.history.append({"role": "user", "content": text})

    def ask(self, reply):
        self.relay.reply = reply
        status, _, text = fetch(self.port, self.dialect.path, self.head | {self.dialect.history: self.history})
        assert status == 200 and "error" not in text, f"request {len(self.usages) + 1} got {status}: {text}"
        message, usage = self.dialect.read(self.dialect.joined(events_in(text)) if self.stream else json.loads(text))
        assert self.dialect.said(reply).items() <= message.items()
        self.history.append(message)
        self.usages.append(usage)

    def use(self, tool, run, **arguments):
        """Have the model call a tool, and return what `run` makes of its arguments."""
        call_id = "".join(random.Random(len(self.history)).choices(string.ascii_letters + string.digits, k=32))
        call = Call(call_id, tool, arguments)
        self.ask(call)
        result = run(**arguments)
        self.history.append(self.dialect.result(call, result))
        return result

    def recall(self, **arguments):
        return self.mcp("tools/call", {"name": "recall", "arguments": arguments})["content"][0]["text"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("dialect", [Messages, Responses, Chat])
def test_a_conversation_of_several_windows_runs_to_its_end_and_reads_the_cache_between_cuts(
    dialect, stream, llama, window, tmp_path
):
    results = []
    with relaying(dialect(), llama) as relay, ctxsnip_serve(relay.port, tmp_path) as port:
        agent = Agent(port, relay, stream)
        for task in range(TASKS):
            agent.type(f"Check folder number {task}.")
            results += [agent.use("read", contents, path=f"part{task}/file{n}.txt") for n in range(FILES_A_TASK)]
            agent.ask(f"Folder number {task} is in order.")
        agent.type("What was in the very first file?")
        recalled = agent.use("ctxsnip_recall", agent.recall, query="This is part0/file0.txt.")
        agent.ask("Words and figures.")

    counted = json.loads(fetch(llama, "/tokenize", {"content": "\n".join(results)})[2])["tokens"]
    assert len(counted) > 3 * window
    assert results[0] in recalled
    assert all(f"Check folder number {task}." in json.dumps(relay.accepted[-1]) for task in range(TASKS))

    usages, cuts = agent.usages, cuts_in(relay.accepted)
    assert relay.refusals == []
    assert len(relay.accepted) == len(usages)
    assert 0 < len(cuts) <= len(usages) / 3
    # A request that only adds to the one before finds all of that one in the server's cache.
    between = [at for at in range(1, len(usages)) if at not in cuts]
    assert [(at, usages[at - 1], usages[at]) for at in between if usages[at].cached < usages[at - 1].prompt] == []
