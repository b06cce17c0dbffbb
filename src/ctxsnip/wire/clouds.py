"""Anthropic's Messages as Amazon Bedrock and Google Vertex AI serve them: the model is in the path."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from cachetools import LRUCache

from ctxsnip.core.codec import dumps, loads
from ctxsnip.core.errors import NotUnderstood
from ctxsnip.core.facts import MALFORMED
from ctxsnip.wire.bodies import Body
from ctxsnip.wire.events import SERVER_SENT, Framing
from ctxsnip.wire.frames import AWS_FRAMES

# A "catalogue" request asks Bedrock about its models, at another host.
Kind = Literal["reply", "count", "catalogue", "other"]

_BEDROCK = re.compile(r"/model/(.+)/(invoke|invoke-with-response-stream|count-tokens|converse|converse-stream)$")
_BEDROCK_KINDS: dict[str, Kind] = {"invoke": "reply", "invoke-with-response-stream": "reply", "count-tokens": "count"}
_CATALOGUE = re.compile(r"/(?:inference-profiles|foundation-models)(?:/(.+))?$")
_VERTEX = re.compile(r"/(?:projects/[^/]*/locations/([^/]*)/|(?=publishers/))(.*)")
_CLAUDE_ON_VERTEX = re.compile(r"publishers/anthropic/models/([^/]+):(?:rawPredict|streamRawPredict)")


class CloudPath(NamedTuple):
    cloud: Literal["bedrock", "vertex"]
    kind: Kind
    model: str = ""
    location: str = ""

    @property
    def has_history(self) -> bool:
        return self.kind in ("reply", "count")

    @property
    def framing(self) -> Framing:
        return AWS_FRAMES if self.cloud == "bedrock" else SERVER_SENT

    def head(self, body: Body) -> dict[str, bytes]:
        """Return the fields that Anthropic's own API would have had in the body. Raises NotUnderstood."""
        if "anthropic_version" not in body.fields:
            raise NotUnderstood("it is for another maker's model")
        named = self.model or str(loads(body.fields.get("model", b'""')))
        # Prices differ by location. Bedrock's names have theirs already.
        name = named if self.location in ("", "global") else f"{named}@{self.location}"
        return {"model": dumps(name), "betas": body.fields.get("anthropic_beta", b"[]")}


@lru_cache(maxsize=64)
def cloud_at(path: str) -> CloudPath | None:
    if found := _BEDROCK.search(path):
        return CloudPath("bedrock", _BEDROCK_KINDS.get(found[2], "other"), found[1])
    if found := _CATALOGUE.search(path):
        return CloudPath("bedrock", "catalogue", found[1] or "")
    if found := _VERTEX.search(path):
        location = found[1] or ""
        if not (claude := _CLAUDE_ON_VERTEX.fullmatch(found[2])):
            return CloudPath("vertex", "other", location=location)
        counts = claude[1] == "count-tokens"
        return CloudPath("vertex", "count" if counts else "reply", "" if counts else claude[1], location)
    return None


def counted_in(data: bytes) -> bytes | None:
    """Return the request that Bedrock is asked to count, which comes in base64. None if it is in another form."""
    try:
        return base64.b64decode(loads(data)["input"]["invokeModel"]["body"], validate=True)
    except (*MALFORMED, RecursionError):
        return None


def to_count(request: bytes) -> bytes:
    return b'{"input":{"invokeModel":{"body":"%s"}}}' % base64.b64encode(request)


class Profiles:
    """The model behind each Bedrock application inference profile, as the client was told when it asked."""

    def __init__(self) -> None:
        self._models: LRUCache[str, str] = LRUCache(1024)

    def learn(self, profile: str, answer: bytes) -> None:
        with suppress(*MALFORMED, RecursionError):
            arns = [each["modelArn"] for each in loads(answer)["models"]]
            # A global profile lists its model once with no region.
            reach = "global." if any(":bedrock:::" in arn for arn in arns) else ""
            self._models[profile] = reach + arns[0].rpartition("/")[2]

    def name(self, model: str, given: Mapping[str, str]) -> str:
        if "claude" in (last := model.rpartition("/")[2]):
            return last
        return self._models.get(model) or given.get(model, model)
