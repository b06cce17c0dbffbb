"""The providers' own SDKs, through the proxy, against fakes of Bedrock and Vertex AI. Every credential is made up."""

import base64
import contextlib
import gzip
import json
import os
import random
from functools import partial

import anthropic
import pytest
from botocore.config import Config
from botocore.eventstream import EventStreamBuffer
from botocore.exceptions import ClientError, EventStreamError
from botocore.session import Session

from ctxsnip.core.options import Options
from ctxsnip.proxy.config import ProxyConfig, UnknownRoute
from ctxsnip.proxy.server import running
from ctxsnip.proxy.signing import Signer
from ctxsnip.wire.frames import FrameReader, write_frame
from tests.fakes import Chat, call, fail, serve
from tests.fakes.clouds import Bedrock, Vertex, frame
from tests.harness import noise, post
from tests.harness.story import ANSWER, check_story, story

MODELS = {Bedrock: "us.anthropic.claude-opus-5-6", Vertex: "claude-opus-5-6"}
TOOLS = [{"name": "read", "input_schema": {"type": "object"}}]
HELLO = {"max_tokens": 100, "tools": TOOLS, "messages": [{"role": "user", "content": "Hello."}]}
NAMED = {"x-ctxsnip-conversation": "one"}
KEYS = {"FIRST": "dummy-1", "SECOND": "dummy-2"}


@pytest.fixture(autouse=True)
def scratch_aws(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    (tmp_path / ".aws").mkdir()


@pytest.fixture
def through(tmp_path):
    """Return the fake's server, and the base URL of a proxy before it."""
    with contextlib.ExitStack() as stack:

        def start(fake, signer=None, cloud="", **options):
            server = stack.enter_context(serve(fake))
            routes = {signer.route: server.url, "other": server.url} if signer else {}
            config = ProxyConfig(
                upstream=server.url, routes=routes, signer=signer, own_tools=True, store=str(tmp_path / "logs"),
                cloud=cloud, options=Options(**{"auto": False} | options),
            )  # fmt: skip
            url = stack.enter_context(running(config)).url
            return server, f"{url}/to/{signer.route}" if signer else url

        yield start


def sdk(fake, url):
    options = {"max_retries": 0, "default_headers": NAMED}
    if isinstance(fake, Bedrock):
        return anthropic.AnthropicBedrock(api_key="dummy", aws_region="us-east-1", base_url=url, **options)
    return anthropic.AnthropicVertex(region="eu", project_id="p", access_token="dummy", base_url=f"{url}/v1", **options)


def converse(client, model, *, stream):
    """Answer each `read` until the model has done, and return the history."""
    history = [{"role": "user", "content": "Why?"}]
    while True:
        asked = HELLO | {"model": model, "messages": history}
        if stream:
            with client.messages.stream(**asked) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**asked)
        said = [block.to_dict(exclude_none=True) for block in reply.content]
        history.append({"role": "assistant", "content": said})
        if not (calls := [block for block in said if block["type"] == "tool_use"]):
            return history
        results = [{"type": "tool_result", "tool_use_id": c["id"], "content": text(c["input"]["name"])} for c in calls]
        history.append({"role": "user", "content": results})


def text(name):
    return "USEFUL" if name == "useful" else "\n".join(f"NOISE-{name} line {number} ." for number in range(150))


def boto(url, key="FIRST", region="us-east-1", name="bedrock-runtime", token=None):
    config = Config(retries={"total_max_attempts": 1})
    return Session().create_client(name, region, None, True, None, url, key, KEYS[key], token, config)


def invoke(client, **more):
    body = json.dumps(HELLO | {"anthropic_version": "bedrock-2023-05-31"} | more)
    stream = client.invoke_model_with_response_stream(modelId=MODELS[Bedrock], body=body)["body"]
    return [json.loads(event["chunk"]["bytes"]) for event in stream]


def log_in(home, key, profile="default"):
    (home / ".aws/credentials").write_text(f"[{profile}]\naws_access_key_id={key}\naws_secret_access_key={KEYS[key]}\n")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("cloud", MODELS)
def test_snip_and_recall_work_and_a_token_count_is_of_what_is_left(through, cloud, stream):
    fake = cloud(story(), key="dummy")
    client = sdk(fake, through(fake)[1])

    history = converse(client, MODELS[cloud], stream=stream)
    counted = client.messages.count_tokens(model=MODELS[cloud], tools=TOOLS, messages=[*history, *HELLO["messages"]])

    check_story(fake)
    assert history[-1]["content"][-1]["text"] == ANSWER
    assert "count-tokens" in fake.last.path and "NOISE-one" not in fake.last.text
    assert counted.input_tokens == pytest.approx(fake.turns[-1].usage.prompt, abs=100)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("cloud", MODELS)
def test_a_prompt_that_is_too_long_is_made_to_fit(through, cloud, late):
    fake = cloud([*(call("read", name=f"file{number}") for number in range(20)), "Done."], window=16_000)
    server, url = through(fake, auto=True)
    server.late_errors = late

    history = converse(sdk(fake, url), MODELS[cloud], stream=True)

    assert fake.rejections and len(history) == 42


@pytest.mark.parametrize("cloud", MODELS)
def test_the_providers_own_errors_are_relayed_at_once(through, cloud):
    fake = cloud([fail(429, "Too many tokens, please wait."), fail(400, "The provided model identifier is invalid.")])
    ask = partial(sdk(fake, through(fake)[1]).messages.create, model=MODELS[cloud], **HELLO)

    with pytest.raises(anthropic.RateLimitError, match="please wait"):
        ask()
    with pytest.raises(anthropic.BadRequestError, match="identifier is invalid"):
        ask()
    assert len(fake.requests) == 2


@pytest.mark.parametrize("late", [False, True])
def test_botocore_reads_an_error_that_follows_a_hidden_round_as_the_exception_that_it_was(through, tmp_path, late):
    log_in(tmp_path, "FIRST")
    fake = Bedrock([call("recall", query="port"), fail(429, "Slow down.")], keys=KEYS)
    server, url = through(fake, Signer(None, ["us-east-1"]))
    server.late_errors = late

    with pytest.raises(EventStreamError, match=r"throttlingException.*Slow down"):
        invoke(boto(url))


def test_nothing_is_signed_but_for_this_runs_route_region_and_identity(through, tmp_path):
    log_in(tmp_path, "FIRST")
    fake = Bedrock(keys=KEYS)
    server, url = through(fake, Signer(None, ["us-east-1"]))
    bare = url.partition("/to/")[0]
    refused = {
        "--sign-aws": lambda: invoke(boto(bare)),
        "API key": lambda: invoke(boto(f"{bare}/to/other")),
        "no route named": lambda: invoke(boto(url[:-1])),
        "only for us-east-1": lambda: invoke(boto(url, region="eu-west-1")),
        "other credentials": lambda: invoke(boto(url, "SECOND")),
        "than the client signed with": lambda: invoke(boto(url, "SECOND", token="temporary")),
        "only requests to a model": lambda: boto(url, name="bedrock").delete_inference_profile(
            inferenceProfileIdentifier="p"
        ),
        "signs only requests": lambda: boto(url, name="bedrock").list_guardrails(),
    }
    for said, ask in refused.items():
        with pytest.raises(ClientError, match=said):
            ask()

    assert not (fake.requests or fake.rejections or server.others)
    assert invoke(boto(url))[-1]["type"] == "message_stop"


def test_temporary_keys_in_variables_sign_for_nobody_else(through, monkeypatch):
    for name, value in {"ACCESS_KEY_ID": "FIRST", "SECRET_ACCESS_KEY": KEYS["FIRST"], "SESSION_TOKEN": "ours"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    _, url = through(Bedrock(keys=KEYS), Signer(None, ["us-east-1"]))

    assert invoke(boto(url, token="ours"))
    with pytest.raises(ClientError, match="other credentials"):
        invoke(boto(url, "SECOND", token="theirs"))


def test_a_new_login_is_followed_and_a_missing_one_is_named(through, tmp_path, monkeypatch):
    fake = Bedrock(keys=KEYS)
    _, url = through(fake, Signer(None, ["us-east-1"]))
    clients = {key: boto(url, key) for key in KEYS}
    monkeypatch.setenv("AWS_DEFAULT_PROFILE", "not-the-clients")

    with pytest.raises(ClientError, match="found no credentials"):
        invoke(clients["FIRST"])
    for key, client in clients.items():
        log_in(tmp_path, key)
        invoke(client)
        assert f"Credential={key}/" in fake.last.headers["authorization"]


def test_temporary_credentials_bring_their_own_token_and_a_programs_words_are_not_repeated(through, tmp_path):
    given = {"Version": 1, "AccessKeyId": "SECOND", "SecretAccessKey": KEYS["SECOND"], "SessionToken": "ours"}
    (tmp_path / ".aws/config").write_text(f"[profile sso]\ncredential_process = cat {tmp_path}/PRIVATE\n")
    fake = Bedrock(keys=KEYS)
    client = boto(through(fake, Signer("sso", ["us-east-1"]))[1], token="theirs")

    with pytest.raises(ClientError, match="CredentialRetrievalError") as failed:
        invoke(client)
    (tmp_path / "PRIVATE").write_text(json.dumps(given))
    invoke(client)

    assert "PRIVATE" not in str(failed.value)
    assert fake.last.headers["x-amz-security-token"] == "ours"


def test_a_hook_with_a_login_of_its_own_is_not_signed_as_the_clients_profile(through, tmp_path):
    log_in(tmp_path, "FIRST")
    with (tmp_path / ".aws/credentials").open("a") as file:
        file.write("aws_session_token=ours\n")
    fake = Bedrock(keys=KEYS)
    _, url = through(fake, Signer(None, ["us-east-1"]), cloud="Amazon Bedrock")

    with pytest.raises(ClientError, match="In a hook or an MCP server"):
        invoke(boto(url, "SECOND", token="theirs"))
    assert not fake.requests
    assert invoke(boto(url, token="ours"))


@pytest.mark.parametrize("whose", ["this run's", "an earlier or enclosing run's"])
def test_a_secret_is_blanked_in_a_compressed_body_and_in_a_token_count(through, whose):
    fake, signer = Bedrock(), Signer(None, ["us-east-1"])
    printed = signer.route if whose == "this run's" else Signer(None, []).route
    url = through(fake, signer, shadow=True)[1].partition("/to/")[0]
    asked = HELLO | {"anthropic_version": "bedrock-2023-05-31", "messages": [{"role": "user", "content": printed}]}
    data, path = json.dumps(asked).encode(), f"/to/{signer.route}/model/{MODELS[Bedrock]}"

    post(url, f"{path}/invoke", gzip.compress(data), {"content-encoding": "gzip"})
    post(url, f"{path}/count-tokens", {"input": {"invokeModel": {"body": base64.b64encode(data).decode()}}})

    assert [each.text for each in fake.requests] == ["bedrock-ctxsnip-" + "x" * 48] * 2


def test_with_no_upstream_a_bedrock_key_goes_to_nobody():
    for path in ("/model/m/invoke", "/model/m/converse", "/inference-profiles"):
        with pytest.raises(UnknownRoute, match="--upstream"):
            ProxyConfig().target(path, {})


def test_another_dialect_under_a_path_of_vertexs_is_treated_as_ever(through):
    fake, path = Chat(), "/v1/projects/p/locations/eu/endpoints/openapi/chat/completions"

    post(through(fake)[1], path, {"model": "gemini", "messages": HELLO["messages"]}, NAMED)

    assert fake.last.path == path and fake.last.tags


def test_another_makers_model_is_left_alone(through):
    fake = Bedrock()

    post(through(fake)[1], "/model/amazon.nova-pro-v1:0/invoke", HELLO, NAMED)

    [refused] = fake.rejections
    assert refused.request.raw == json.dumps(HELLO).encode()


@pytest.mark.parametrize("betas", [[], ["context-1m-2025-08-07"]])
def test_the_long_window_is_read_from_bedrocks_body(through, betas):
    fake, history = Bedrock(), list(HELLO["messages"])
    for name in (f"toolu_{number}" for number in range(30)):
        made = {"type": "tool_use", "id": name, "name": "deploy", "input": {}}
        result = {"type": "tool_result", "tool_use_id": name, "content": noise(name, 30_000)}
        history += [{"role": "assistant", "content": [made]}, {"role": "user", "content": [result]}]
    asked = HELLO | {"model": "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "messages": history}
    client = sdk(fake, through(fake, auto=True)[1])

    client.messages.create(**asked, extra_body={"anthropic_beta": betas})

    assert (fake.last.usage.prompt > 200_000) == bool(betas)


def test_frames_are_read_wherever_a_chunk_ends_and_written_as_botocore_reads_them():
    events = [{"type": "content_block_delta", "text": "é" * size} for size in (0, 1, 70_000)]
    data, chance = frame({":event-type": "new", ":message-type": "event"}, {}), random.Random(1)
    data += b"".join(map(write_frame, events))
    theirs = EventStreamBuffer()
    theirs.add_data(data)

    assert [each.headers[":event-type"] for each in theirs] == ["new", "chunk", "chunk", "chunk"]
    for _ in range(50):
        ends, reader = sorted(chance.sample(range(600), 20)), FrameReader()
        pieces = (data[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
        assert [event for piece in pieces for event in reader.feed(piece)] == events
    for at in range(0, 400, 7):
        *sound, last = FrameReader().feed(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        assert sound == events[: len(sound)] and "damaged" in last["error"]["message"]
