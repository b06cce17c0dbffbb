"""Checks the base URL, the key and the model, through a proxy set up as the real one would be.

Everything is free until the user agrees otherwise: a request with no messages, a token count, a list of models.
"""

import http.client
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any
from urllib.parse import urlsplit

from ctxsnip.clients import network
from ctxsnip.clients.doctor.findings import Finding, note, ok, problem, quoted
from ctxsnip.clients.doctor.tap import Sent
from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running

_ENDPOINTS = {
    "/messages": "Anthropic Messages",
    "/responses": "OpenAI Responses",
    "/chat/completions": "Chat Completions",
}
_UNKNOWN_MODEL = re.compile(
    r"^model:(?! field required)|model_not_found|(unknown|invalid|unsupported|no such|not a valid) model"
    r"|model.{0,100}(not found|not exist|not supported|not available)",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"api.?key.{0,20}(invalid|not valid)|(invalid|incorrect|valid) api.?key", re.IGNORECASE)
_KEYS = {
    "claude": "Check ANTHROPIC_API_KEY (for a gateway often ANTHROPIC_AUTH_TOKEN), in your shell and in the settings.",
    "codex": "Run `codex login`, or check the variable that the provider's env_key names.",
    "opencode": "Run `opencode auth login`, or check the provider's apiKey.",
    "anthropic": "Check ANTHROPIC_API_KEY, or for a gateway ANTHROPIC_AUTH_TOKEN.",
    "openai": "Check OPENAI_API_KEY.",
}


@dataclass(frozen=True)
class Answer:
    status: int
    kind: str
    data: bytes

    @property
    def value(self) -> Any:
        try:
            return loads(self.data)
        except ValueError:
            return None

    @property
    def message(self) -> str:
        found = self.value
        for key in ("error", "message", "detail"):
            found = found.get(key, found) if isinstance(found, dict) else found
        return found if isinstance(found, str) else self.data[:4000].decode(errors="replace")

    @property
    def is_page(self) -> bool:
        return "html" in self.kind or self.data.lstrip().startswith(b"<")


class Provider:
    def __init__(self, client: str, sent: Sent, config: ProxyConfig, source: str) -> None:
        self._client, self._sent, self._config, self._source = client, sent, config, source
        self._path, mark, query = sent.path.partition("?")
        self._query = mark + query
        self._endpoint = next(each for each in _ENDPOINTS if self._path.endswith(each))
        self._root = self._path.removesuffix(self._endpoint)
        self._url = network.shown(config.target(sent.path, sent.headers))
        self._model = str(sent.body.get("model") or "")
        self._port = 0

    def check(self, may_spend: Callable[[str], bool], *, insist: bool) -> Iterator[Finding]:
        """`may_spend` is asked only if the free requests leave a doubt, or with `insist`."""
        with running(self._config) as proxy:
            self._port = urlsplit(proxy.url).port or 0
            yield from self._check(may_spend, insist)

    def _check(self, may_spend: Callable[[str], bool], insist: bool) -> Iterator[Finding]:
        if slip := self._slip():
            yield slip
            return
        empty = self._ask(self._path, {"model": self._model} if self._model else {})
        if trouble := self._trouble(empty):
            yield trouble
            return
        yield ok(f"{self._url} answers, and does not refuse the key.")
        if not self._model:
            yield note("No model was checked.", "Name one with --model.")
            return
        known = self._knows_model()
        if known and (known.level == "problem" or not insist):
            yield known
        elif may_spend(f"Send one real request to {self._model} (about {len(dumps(self._sent.body)) // 4:,} tokens)?"):
            real = self._ask(self._path, self._sent.body)
            refused = problem(
                f"A real request got {real.status}: {self._quote(real)}", "That is the provider's reason."
            )
            yield self._trouble(real) or (refused if real.status >= 400 else ok(f"{self._model} answers."))
        else:
            text = f"The model {self._model} could not be confirmed without a request that costs money."
            yield note(text, "Add --yes to send one.")

    def _slip(self) -> Finding | None:
        """Mistakes that can be seen in the URL."""
        base = self._url.removesuffix(self._endpoint)
        if "/v1/v1" in base:
            return problem(f"{self._url} has a doubled /v1.", f"Remove one from the base URL ({self._source}).")
        if extra := next((each for each in _ENDPOINTS if base.removesuffix("/v1").endswith(each)), None):
            return problem(f"Requests would go to {self._url}.", f"End the base URL ({self._source}) before {extra}.")
        return None

    def _trouble(self, answer: Answer) -> Finding | None:
        status, check_url = answer.status, f"Check the base URL ({self._source})."
        if status == 502 and answer.message.startswith("ctxsnip cannot reach"):
            by_proxy = "through the proxy" in answer.message
            return problem(
                self._quote(answer), "Correct or unset HTTPS_PROXY and HTTP_PROXY." if by_proxy else check_url
            )
        if status == 407:
            return problem("The HTTP proxy wants a login (407).", "Put yours in HTTPS_PROXY and HTTP_PROXY.")
        if status == 401 or (status in (400, 403) and _BAD_KEY.search(answer.message)):
            return self._refused_key(status)
        if 300 <= status < 400:
            return problem(f"{self._url} redirects ({status}), as to a login page or to https.", check_url)
        if status >= 400 and not answer.is_page and self._model and _UNKNOWN_MODEL.search(answer.message):
            return self._unknown_model()
        if status in (404, 405, 501) and (elsewhere := self._elsewhere()):
            return elsewhere
        if answer.is_page and status not in (429, 500, 502, 503, 504):
            text = f"{self._url} serves a web page, not an API."
            return self._elsewhere() or problem(text, f"{check_url} It should be the API's address, not the site's.")
        if status in (404, 405, 501):
            return problem(f"There is no API at {self._url} ({status}).", check_url)
        if status in (402, 403):
            fix = "Check the account's credit, and what the key is allowed to use."
            return problem(f"The provider refuses ({status}): {self._quote(answer)}", fix)
        if status == 429 or status >= 500:
            said = "" if answer.is_page else f": {self._quote(answer)}"
            return problem(f"{self._url} is failing or limiting requests ({status}){said}", "Try again later.")
        return None

    def _refused_key(self, status: int) -> Finding:
        headers = self._sent.headers
        if self._sent.is_login:
            fix = "Run `codex login`." if self._client == "codex" else "Run `claude auth login`, or renew the token."
            return problem(f"The login has expired, or is not one that {self._url} takes ({status}).", fix)
        given = any(name in headers for name in ("authorization", "x-api-key", "api-key"))
        text = f"{self._url} refuses the key" if given else f"No key was sent, and {self._url} wants one"
        return problem(f"{text} ({status}).", _KEYS[self._client])

    def _elsewhere(self) -> Finding | None:
        """Look for the API beside the path that failed."""
        if not self._root.endswith("/v1") and self._is_api(f"{self._root}/v1{self._endpoint}"):
            return problem(f"The API is under /v1, not at {self._url}.", f"Add /v1 to the base URL ({self._source}).")
        # With no upstream, another dialect's path would take the key to another provider.
        if not (self._config.upstream or self._root.startswith("/to/")):
            return None
        for endpoint, name in _ENDPOINTS.items():
            if endpoint != self._endpoint and self._is_api(self._root + endpoint):
                wanted = _ENDPOINTS[self._endpoint]
                text = f"The server speaks {name}, but {self._client} sends {wanted} to {self._url}."
                return problem(text, f"Use its base URL for {wanted} if it has one, or a gateway that translates.")
        return None

    def _is_api(self, path: str) -> bool:
        answer = self._ask(path, {"model": self._model})
        spoke = answer.status in (400, 401, 422) or _UNKNOWN_MODEL.search(answer.message)
        return bool(spoke) and not answer.is_page

    def _knows_model(self) -> Finding | None:
        found = ok(f"The model {self._model} is available.")
        if self._endpoint == "/messages":
            body = {key: value for key, value in self._sent.body.items() if key in ("model", "system", "messages")}
            counted = self._ask(f"{self._path}/count_tokens", body)
            if isinstance(counted.value, dict) and "input_tokens" in counted.value:
                return found
            if _UNKNOWN_MODEL.search(counted.message):
                return self._unknown_model()
        # A list proves nothing about a model that it lacks: gateways take aliases.
        return found if self._model in self._models() else None

    def _unknown_model(self) -> Finding:
        models = self._models()
        near = quoted(", ".join(get_close_matches(self._model, models, 5, 0)), {})
        fix = (
            f"Choose one that it lists, such as {near}." if models else "Check the model's name, and your access to it."
        )
        return problem(f"{self._url} does not know the model {quoted(self._model, {})}.", fix)

    def _models(self) -> list[str]:
        listing = self._ask(f"{self._root}/models", None).value
        items = listing.get("data") or listing.get("models") if isinstance(listing, dict) else None
        return [str(each.get("id") or each.get("slug")) for each in items or () if isinstance(each, dict)]

    def _ask(self, path: str, body: Json | None) -> Answer:
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            try:
                method, data = ("GET", None) if body is None else ("POST", dumps(body))
                connection.request(method, path + self._query, data, self._sent.headers)
                response = connection.getresponse()
                return Answer(response.status, response.getheader("content-type", ""), response.read(1 << 23))
            except (OSError, http.client.HTTPException):
                return Answer(502, "", f"ctxsnip cannot reach {self._url}: no whole answer came in a minute.".encode())

    def _quote(self, answer: Answer) -> str:
        return quoted(answer.message, self._sent.headers)
