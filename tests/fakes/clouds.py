"""The fake Anthropic API as Amazon Bedrock and Google Vertex AI serve it.

Bedrock's paths and exceptions come from botocore's service models, and botocore checks each signature.
"""

import base64
import hashlib
import json
import re
import struct
import zlib
from functools import cache
from urllib.parse import unquote, urlsplit

import anthropic
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.session import Session

from tests.fakes.anthropic import Anthropic
from tests.fakes.provider import Rejected

_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/\d{8}/([^/]+)/bedrock/aws4_request, ?SignedHeaders=(.+),")
_OPERATIONS = {
    "bedrock-runtime": ("InvokeModel", "InvokeModelWithResponseStream", "CountTokens"),
    "bedrock": ("ListInferenceProfiles", "GetInferenceProfile"),
}
# Claude Code sends each cloud's own version, and the Python SDK this one.
_SDKS_VERSION = anthropic.Anthropic(api_key="dummy").default_headers["anthropic-version"]
_GOOGLE_STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


@cache
def service(name):
    return Session().get_service_model(name)


def frame(headers, payload):
    """One message of AWS's binary event stream."""
    written = b"".join(
        bytes([len(name)]) + name.encode() + b"\7" + struct.pack(">H", len(value)) + value.encode()
        for name, value in headers.items()
    )
    rest = written + json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(rest), len(written))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + rest
    return message + struct.pack(">I", zlib.crc32(message))


def chunk(event):
    """A server-sent event of Anthropic's, as Bedrock frames and pads it."""
    payload = {"bytes": base64.b64encode(event.partition(b"data: ")[2].strip()).decode(), "p": "abcdefgh"}
    return frame({":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}, payload)


def _check_body(body, version, *not_permitted):
    if not isinstance(body, dict) or body.get("anthropic_version") not in (version, _SDKS_VERSION):
        raise Rejected("anthropic_version: Field required")
    for name in ("betas", "thread", *not_permitted):
        if name in body:
            raise Rejected(f"{name}: Extra inputs are not permitted")


class _Cloud(Anthropic):
    def handle(self, request):
        """Record the request as Anthropic's own API would have got it."""
        try:
            request.body = self._unwrapped(request)
        except Rejected as error:
            error.body, error.request = self.error(error), request
            self.rejections.append(error)
            raise
        if request.reply is None:
            super().handle(request)


class Bedrock(_Cloud):
    """keys: the secret of each access key that may sign, in `region`. profiles: the model behind each profile's ARN."""

    stream_type = "application/vnd.amazon.eventstream"
    overflow = "bedrock"

    def __init__(self, script=(), *, keys=None, region="us-east-1", profiles=None, **options):
        super().__init__(script, **options)
        self.keys, self.region, self.profiles = keys, region, profiles or {}
        self.questions = []  # the requests about profiles

    def serves(self, method, path):
        return self._operation(method, path) is not None

    def _operation(self, method, path):
        for each in (service(owner).operation_model(name) for owner, names in _OPERATIONS.items() for name in names):
            found = re.fullmatch(re.sub(r"\{\w+\}", "([^/]+)", each.http["requestUri"]), path)
            if found and method == each.http["method"]:
                return each.name, unquote("".join(found.groups()))
        return None

    def _unwrapped(self, request):
        method, body = "POST" if request.received else "GET", request.body
        operation, model = self._operation(method, urlsplit(request.path).path)
        if self.keys is not None:
            self._check_signature(method, request)
        if method == "GET":
            self.questions.append(request)
            arn = f"arn:aws:bedrock:{self.region}::foundation-model/{self.profiles.get(model, model)}"
            request.reply = {"models": [{"modelArn": arn}]} if model else {"inferenceProfileSummaries": []}
            return {}
        if operation == "CountTokens":
            body = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
        _check_body(body, "bedrock-2023-05-31", "model", "stream")
        named = self.profiles.get(model, model)
        if re.search(r"claude-(3|\w+-4-(1-|2025))", named) and b'"ttl"' in request.received:
            raise Rejected("cache_control.ttl: Extra inputs are not permitted")
        return body | {"model": named, "stream": operation == "InvokeModelWithResponseStream"}

    def _check_signature(self, method, request):
        headers = request.headers
        found = _SIGNATURE.match(headers.get("authorization", ""))
        if not found or found[1] not in self.keys or found[2] != self.region:
            raise Rejected("The security token included in the request is invalid.", 403)
        signed = {name: headers[name] for name in found[3].split(";")}
        again = AWSRequest(method, f"http://{headers['host']}{request.path}", signed, request.received)
        again.context["timestamp"] = headers["x-amz-date"]
        auth = SigV4Auth(Credentials(found[1], self.keys[found[1]]), "bedrock", self.region)
        signature = auth.signature(auth.string_to_sign(again, auth.canonical_request(again)), again)
        hashed = hashlib.sha256(request.received).hexdigest()
        if (
            not headers["authorization"].endswith(f"Signature={signature}")
            or headers.get("x-amz-content-sha256", hashed) != hashed
            or not {"host", *(name for name in headers if name in ("x-amz-date", "x-amz-security-token"))} <= {*signed}
        ):
            raise Rejected("The request signature we calculated does not match the signature you provided.", 403)

    def _count(self, request, state):
        return {"inputTokens": state.end.tokens} if request.path.endswith("/count-tokens") else None

    def error(self, error):
        shapes = service("bedrock-runtime").operation_model("InvokeModelWithResponseStream").error_shapes
        named = {each.metadata["error"]["httpStatusCode"]: each.name for each in shapes} | {
            400: "ValidationException",
            429: "ThrottlingException",
        }
        error.headers = {**error.headers, "x-amzn-errortype": named.get(error.status, "InternalServerException")}
        return {"message": error.message}

    def events(self, reply, body):
        return (chunk(event) for event in super().events(reply, body) if not event.startswith(b"event: ping"))

    def error_events(self, error, usual):
        kind = error.headers["x-amzn-errortype"]
        kind = kind[0].lower() + kind[1:]
        assert kind in service("bedrock-runtime").shape_for("ResponseStream").members
        return [chunk(usual[0]), frame({":exception-type": kind, ":message-type": "exception"}, error.body)]


class Vertex(_Cloud):
    _PATH = re.compile(r"/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/([^/]+):(r|streamR)awPredict")

    def serves(self, method, path):
        return method == "POST" and self._PATH.fullmatch(path) is not None

    def _unwrapped(self, request):
        model, verb = self._PATH.fullmatch(unquote(urlsplit(request.path).path)).groups()
        counts = model == "count-tokens"
        _check_body(request.body, "vertex-2023-10-16", *([] if counts else ["model"]))
        if bool(request.body.get("stream")) != (verb == "streamR"):
            raise Rejected("stream: it does not fit the method")
        return {"model": model} | request.body

    def _count(self, request, state):
        return {"input_tokens": state.end.tokens} if "/count-tokens:" in request.path else None

    def error(self, error):
        """Google answers for the account, and Anthropic for the request."""
        if error.status not in _GOOGLE_STATUSES:
            return super().error(error)
        return [{"error": {"code": error.status, "message": error.message, "status": _GOOGLE_STATUSES[error.status]}}]
