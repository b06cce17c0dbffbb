"""The top of the ladder, where no round is left to cut."""

from tests.harness import CHAT, log


def test_a_summary_is_the_last_resort_and_keeps_the_roles_alternating(start, dialect):
    fake = dialect.fake(window=12_000, **{"alternation": "gemma"} if dialect is CHAT else {})
    client = start(fake, auto=True, window=12_000, summarise=lambda *_: "The user asked many things.")
    client.type("Find the launch code.")
    for turn in range(20):
        client.finish(log(f"essay{turn}", 4000), then=f"Prompt {turn}.")

    assert "The user asked many things." in client.sent.text
    assert "Prompt 18." in client.sent.text
    assert "BEGIN-essay0\nall good" in client.recall(query="BEGIN-essay0")
