import pytest

from ctxsnip import Session, short_id
from tests.fakes import call, say
from tests.harness import client_through, noise, tag


@pytest.mark.parametrize(
    ("uuid", "short"),
    [
        ("550e8400-e29b-41d4-a716-446655440000", "4ntnke"),
        ("ffffffff-ffff-ffff-ffff-ffffffffffff", "e13wu1"),
        ("00000000-2300-0000-0000-000000000000", "z"),
        ("00000000-0000-0000-0000-000000000000", "0"),
    ],
)
def test_short_ids(uuid, short):
    assert short_id(uuid) == short


def test_the_worked_example_figure_for_figure(door, store):
    with client_through(door, store) as client:
        client.type("The service fails to start with ECONNREFUSED.")
        for output in (noise("search", 4000), noise("db.ts", 3000), noise("again", 6000), "port: 6543"):
            (block,) = client.ask(call("Read"))
            client.answer({"type": "tool_result", "tool_use_id": block["id"], "content": output})
        (block,) = client.ask(
            say("The port should be 5432."),
            lambda request: call("snip", from_=tag("ECONNREFUSED")(request), to=tag("END-again")(request)),
        )
        client.answer(client.door.execute(block))
        ten = client.history[:10]
        client.ask()

    session = Session.resume("talk", store=store)
    u = session.records()
    first, *rest = client.sent.messages
    assert first["content"] == f"The service fails to start with ECONNREFUSED.\n[id:{u[0].id}]"
    assert rest[0] == ten[7]
    assert rest[1]["content"][0]["content"] == f"port: 6543\n[id:{u[8].id}]"
    assert rest[2] == ten[9]
    assert rest[3]["content"][0]["tool_use_id"] == block["id"]
    assert len(rest) == 4

    (boundary,) = [line for line in session.log() if line.get("subtype") == "snip_boundary"]
    assert boundary["type"] == "system"
    assert boundary["snipMetadata"]["removedUuids"] == [record.uuid for record in u[1:7]]
    assert boundary["snipMetadata"]["trigger"] == "model"
    assert boundary["snipMetadata"]["tokensFreed"] == pytest.approx(4300, rel=0.15)

    assert session.history()[:10] == ten
    assert len(session.model_view(include_snipped=True)) == len(session.history())
    assert (session.resumed.removed, session.resumed.relinked) == (6, 1)
    assert u[7].parent_uuid == u[0].uuid
