"""What the fake providers share: the script, the record, and reading a history one message at a time."""

import copy
import hashlib
import itertools
import json
import math
import operator
import re
import threading
import time
from dataclasses import dataclass, field

from tests.fakes import errors, reading
from tests.fakes.cache import Cache, Usage
from tests.fakes.ids import random_hex
from tests.fakes.script import Drop, Fail, Report, Say, Stall, first, parts_of

_SIDE_OPENINGS = ("You are naming a coding session", "You are a title generator")
IMAGE_TOKENS = 1500


class Rejected(Exception):
    """The provider refused a request. `body` is the error in its own format."""

    def __init__(self, message, status=400, code=None, body=None, headers=None):
        super().__init__(message)
        self.message, self.status, self.code, self.body, self.headers = message, status, code, body, headers or {}
        self.request = None


@dataclass(repr=False)
class Request:
    path: str
    headers: dict  # names in lower case
    body: dict
    received: bytes | None = None  # after decompression; None in process
    received_at: float = 0.0  # time.perf_counter(), once the last byte was in
    usage: Usage | None = None
    reply: dict | None = None
    parts: list = field(default_factory=list)

    def __repr__(self):
        return f"<Request {self.path}, {len(self.messages)} messages>"

    @property
    def raw(self):
        return json.dumps(self.body).encode() if self.received is None else self.received

    @property
    def messages(self):
        return reading.history(self)

    @property
    def text(self):
        return reading.text_of(self)

    @property
    def tags(self):
        return reading.tags_in(self)

    def tag_of(self, needle):
        return reading.tag_of(self, needle)

    @property
    def is_side(self):
        """A coding agent asking for a title or a suggestion."""
        head = reading.text_of({**self.body, "messages": self.messages[:1]})
        tail = reading.strings(self.messages[-2:])
        return any(each in head for each in _SIDE_OPENINGS) or any(t.startswith("[SUGGESTION MODE:") for t in tail)


def digest(*values):
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=8).hexdigest()


def pieces(text):
    """A few deltas, so that whoever reads a stream has to join them."""
    size = max(1, math.ceil(len(text) / 3))
    return [text[start : start + size] for start in range(0, len(text), size)]


def sse(data, name=None):
    return ((f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n").encode()


class Provider:
    """A strict provider with a scripted model.

    script: a list of turns (after its end, and for side requests, the model says "Done."), or a function of the request
    window: the most prompt tokens that it accepts
    clock: a function that gives the time, for the cache
    key, models: if given, any other key gets 401 and any other model 404
    keep: record only this many of the latest requests, to save memory in long runs
    overflow: whose words (of `errors.OVERFLOWS`) refuse a prompt that is too long; by default the dialect's provider's
    most_bytes: if given, a larger body gets 413
    objects: a function of the request, which returns a `Rejected` where this server has a rule of its own
    unique_ids: False plays a server that numbers its calls, and so takes an id twice
    """

    path = ""
    history_key = "messages"
    overflow = ""
    stream_type = "text/event-stream; charset=utf-8"

    def __init__(
        self,
        script=(),
        *,
        window=1_000_000,
        clock=time.time,
        chars_per_token=3.5,
        min_cached=1024,
        key=None,
        models=None,
        keep=None,
        overflow=None,
        most_bytes=None,
        objects=None,
        unique_ids=True,
    ):
        self.script = script if callable(script) else list(script)
        self.window, self.key, self.models = window, key, models
        self.overflow, self.most_bytes = overflow or self.overflow, most_bytes
        self.objects, self.unique_ids = objects, unique_ids
        self.requests, self.rejections = [], []
        self._cache = Cache(clock, min_cached)
        self._chars_per_token, self._keep = chars_per_token, keep
        self._lock = threading.RLock()
        # Short random hex is now and then all digits, which a real provider's long ids never are.
        self._ids = (f"f3c9{random_hex(6)}{number:04d}" for number in itertools.count())
        self._head, self._seen, self._states, self._called = None, [], [], {}

    @property
    def last(self):
        return self.requests[-1]

    @property
    def turns(self):
        """The answered requests, less side requests and token counts."""
        return [each for each in self.requests if each.usage and not each.is_side]

    def serves(self, method, path):
        route = path.removesuffix("/count_tokens").removesuffix("/compact").removesuffix("/input_tokens")
        return method == "POST" and route.endswith(self.path.removeprefix("/v1"))

    def error_events(self, error, usual):
        """The stream of an error that comes after a 200."""
        return usual

    def then(self, *turns):
        """Add turns to the script."""
        self.script.extend(turns)
        return self

    def respond(self, body, headers=None, path=None):
        """Answer in process, as if not streamed."""
        request = Request(path or self.path, {name.lower(): value for name, value in (headers or {}).items()}, body)
        self.handle(request)
        if gate := first(Stall, request.parts):
            gate.wait()
        if first(Drop, request.parts):
            raise ConnectionResetError("The scripted provider dropped the connection.")
        return copy.deepcopy(request.reply)

    def stream(self, body, headers=None):
        """Answer in process, as the bytes of each server-sent event."""
        return list(self.events(self.respond(body, headers), body))

    def handle(self, request):
        """Check the request and fill in its reply, or raise `Rejected`."""
        with self._lock:
            self.requests.append(request)
            if self._keep:
                del self.requests[: -self._keep]
            try:
                self._admit(request)
                state = self._read(request)
                if counted := self._count(request, state):
                    request.reply = counted
                    return
                if state.end.tokens > self.window:
                    raise self._too_long(state.end.tokens)
            except Rejected as error:
                error.body, error.request = error.body or self.error(error), request
                self.rejections.append(error)
                raise
            turn = self._next_turn(request)
        request.parts = parts_of(turn, request)  # unlocked, because a scripted function may wait for another request
        if failure := first(Fail, request.parts):
            error = Rejected(str(failure.body), failure.status, headers=failure.headers)
            error.body = self.error(error) if isinstance(failure.body, str) else failure.body
            raise error
        with self._lock:
            claimed = first(Report, request.parts)
            request.usage = Usage(claimed.prompt_tokens) if claimed else self._use_cache(request, state)
            request.reply = self._reply(request, state)

    def _admit(self, request):
        given = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if self.key is not None and given != self.key:
            raise Rejected("Invalid API key.", 401, "invalid_api_key")
        if not isinstance(request.body, dict):
            raise Rejected("The request body is not a valid JSON object.")
        if self.models is not None and request.body.get("model") not in self.models:
            raise Rejected(f"model: {request.body.get('model')} does not exist", 404, "model_not_found")
        if self.most_bytes and len(request.raw) > self.most_bytes:
            raise Rejected("Request exceeds the maximum size", 413)
        if self.objects and (objection := self.objects(request)):
            raise objection

    def _too_long(self, tokens):
        message, body = errors.overflow(self.overflow, tokens, self.window)
        code = "context_length_exceeded" if self.overflow in ("chat", "responses") else None
        return Rejected(message, code=code, body=body)

    def _read(self, request):
        try:
            return self._check(request)
        except (KeyError, TypeError, AttributeError) as error:
            raise Rejected(f"Malformed request: {error!r}") from error

    def _next_turn(self, request):
        if callable(self.script):
            return self.script
        return self.script.pop(0) if self.script and not request.is_side else Say("Done.")

    def _walk(self, request, head, messages):
        """Fold `_step` over the messages, from the first that differs from the last request's.

        `head` is all else that the fold depends on. The record gets its own copy of the body.
        """
        if head != self._head:
            start = self._start(head)
            self._head, self._seen, self._states, self._called = copy.deepcopy(head), [], [start], {}
        differing = itertools.compress(itertools.count(), map(operator.ne, messages, self._seen))
        same = next(differing, min(len(messages), len(self._seen)))
        del self._seen[same:], self._states[same + 1 :]
        while self._called and next(reversed(self._called.values())) >= same:
            self._called.popitem()
        for index in range(same, len(messages)):
            state = copy.copy(self._states[-1])
            self._step(state, messages[index], index)
            self._states.append(state)
            self._seen.append(copy.deepcopy(messages[index]) if request.received is None else messages[index])
        if request.body.get(self.history_key) is messages:
            request.body = {**request.body, self.history_key: list(self._seen)}
        elif request.received is None:
            request.body = copy.deepcopy(request.body)
        return copy.copy(self._states[-1])

    def _new_call(self, call_id, index):
        if self.unique_ids and call_id in self._called:
            raise Rejected(f"{self.history_key}.{index}: tool call ids must be unique: {call_id}")
        self._called.setdefault(call_id, index)

    def _tokens(self, value):
        return math.ceil(self._chars(value) / self._chars_per_token) + 3

    def _chars(self, value):
        if isinstance(value, dict):
            if value.get("type") in ("image", "input_image", "image_url"):
                return IMAGE_TOKENS * self._chars_per_token
            return sum(self._chars(item) for key, item in value.items() if key not in reading.NOT_TEXT)
        if isinstance(value, list):
            return sum(map(self._chars, value))
        return len(value) if isinstance(value, str) else 0

    def _id(self, prefix):
        return prefix + next(self._ids)

    def _count(self, request, state):
        return None


def declared(request, name):
    """The (namespace, definition) of the tool that a script means by this name."""
    tools = reading.tools_in(request)
    exact = (each for each in tools if each[1].get("name") == name)
    prefixed = (each for each in tools if each[1].get("name", "").endswith("_" + name))
    return next(itertools.chain(exact, prefixed), (None, {"name": name}))


def checks_binding(model):
    """Claude 3 and 4 do not check what thinking is bound to."""
    return not re.search(r"claude-(\w+-)?[34]", str(model))
