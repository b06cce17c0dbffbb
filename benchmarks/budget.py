"""What a budget does to an agent that reads one large page a round: python -m benchmarks.budget"""

from tests.fakes import Clock
from tests.harness import ANTHROPIC, Agent, Library, log

PAGES, PAGE_BYTES = 30, 100_000


def play(**options: object) -> tuple[Agent, int]:
    """Also count the pages that the next request did not show whole."""
    clock, unread = Clock(), 0
    agent = Agent(Library(ANTHROPIC.fake(clock=clock), ":memory:", clock=clock, **options), ANTHROPIC, clock)
    for number in range(PAGES):
        agent.run("WebFetch", log(f"page{number}", PAGE_BYTES), url=f"https://example.org/{number}")
        unread += number > 0 and log(f"page{number - 1}", PAGE_BYTES) not in agent.sent.text
    return agent, unread


def main() -> None:
    plain, _ = play(auto=False)
    print("budget   largest  cuts  unread  bill")
    for budget in (None, 150_000, 100_000, 48_000):
        agent, unread = play(budget=budget) if budget else (plain, 0)
        largest = max(each.usage.prompt for each in agent.fake.requests)
        print(f"{budget or 'none':<8} {largest:>7}  {len(agent.cuts):>4}  {unread:>6}  {agent.bill / plain.bill:.2f}")


if __name__ == "__main__":
    main()
