import pytest

from ctxsnip import Session, short_id
from tests.fakes import call, say
from tests.harness import Library, Proxied, client_through, doors, noise


@pytest.mark.parametrize(
    ("uuid", "short"),
    [
        ("550e8400-e29b-41d4-a716-446655440000", "4ntnke"),
        ("ffffffff-ffff-ffff-ffff-ffffffffffff", "e13wu1"),
        ("00000000-2300-0000-0000-000000000000", "z"),
        ("00000000-0000-0000-0000-000000000000", "0"),
    ],
)
def test_a_short_id_follows_from_the_start_of_its_uuid(uuid, short):
    assert short_id(uuid) == short


@doors(Library, Proxied)
def test_the_worked_example_holds_figure_for_figure(door, dialect, store):
    with client_through(door, store, dialect=dialect) as client:
        client.type("The service fails to start with ECONNREFUSED.")
        for output in (noise("search", 4000), noise("db.ts", 3000), noise("again", 6000), "port: 6543"):
            client.play(call("Read"), results=[output])
        (answer,) = client.play(
            say("The port should be 5432."),
            lambda request: call("snip", from_=request.tag_of("ECONNREFUSED"), to=request.tag_of("END-again")),
        )
        whole = client.history[:]
        client.ask()

    session = Session.resume("talk", store=store)
    # The example counts from the first prompt, and has no system message.
    opening = client.at("ECONNREFUSED")
    u, held = session.records()[opening:], whole[opening:]
    first, *rest = client.sent.messages[opening:]
    (read,), (snip,) = (dialect.calls(client.round(number)) for number in (3, 4))
    assert first["content"] == f"The service fails to start with ECONNREFUSED.\n[id:{u[0].id}]"
    notice = f"[Removed by ctxsnip, recall by id: these came before this step\n{u[2].id}, {u[4].id}, {u[6].id} Read]"
    assert rest == [
        held[7],
        *dialect.answers([client.result(read, f"port: 6543\n\n{notice}\n[id:{u[8].id}]")]),
        *held[9:-1],
        *dialect.answers([client.result(snip, f"{dialect.content(answer)}\n[id:{u[len(held) - 1].id}]")]),
    ]

    (boundary,) = [line for line in session.log() if line.get("subtype") == "snip_boundary"]
    assert boundary["type"] == "system"
    assert boundary["snipMetadata"]["removedUuids"] == [record.uuid for record in u[1:7]]
    assert boundary["snipMetadata"]["trigger"] == "model"
    assert boundary["snipMetadata"]["tokensFreed"] == pytest.approx(4300, rel=0.15)

    assert session.history()[: len(whole)] == whole
    assert len(session.model_view(include_snipped=True)) == len(session.history())
    assert (session.resumed.removed, session.resumed.relinked) == (6, 1)
    assert u[7].parent_uuid == u[0].uuid
