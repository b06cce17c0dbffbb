"""Tokens and money, with and without ctxsnip, from the totals that responses carry."""

from collections.abc import Iterable, Iterator
from operator import add, sub

from msgspec import Struct, ValidationError
from msgspec.structs import astuple, replace

from ctxsnip.core.codec import Json
from ctxsnip.core.cost import Tally
from ctxsnip.core.entries import Response


class Totals(Struct, frozen=True):
    """The part of a tally that adds up over requests and conversations."""

    requests: int = 0
    prompt_tokens: int = 0
    dollars: float = 0.0
    # Estimates of the same requests with no ctxsnip.
    prompt_tokens_without: int = 0
    dollars_without: float = 0.0
    # The part of the saving that is due to the cache's lifetime, not to cuts.
    dollars_saved_by_lifetime: float = 0.0
    # The part of the tokens saved that is dropped thinking, and the compactions that the client did not have to make.
    thinking_tokens_saved: int = 0
    compactions_avoided: int = 0
    # Shadow mode changes nothing, so what it would have saved is kept apart from what was saved.
    shadow_tokens_saved: int = 0
    shadow_dollars_saved: float = 0.0
    shadow_thinking_tokens_saved: int = 0
    shadow_compactions_avoided: int = 0
    # Requests that came with no usage, and those for a model with no known price.
    estimated_requests: int = 0
    unpriced_requests: int = 0

    @classmethod
    def of(cls, tally: Tally) -> "Totals":
        """The policy guesses a price where it knows none. That is no money to report."""
        counted = (tally.cost, tally.cuts_cost, tally.plain_cost, tally.would_save)
        cost, cuts_cost, plain_cost, would_save = map(sub, counted, tally.guessed)
        return cls(
            requests=tally.requests,
            prompt_tokens=tally.tokens,
            dollars=cost,
            prompt_tokens_without=tally.plain_tokens,
            dollars_without=plain_cost,
            dollars_saved_by_lifetime=cuts_cost - cost,
            thinking_tokens_saved=tally.thinking_saved,
            compactions_avoided=tally.avoided,
            shadow_tokens_saved=tally.would_save_tokens,
            shadow_dollars_saved=would_save,
            shadow_thinking_tokens_saved=tally.would_save_thinking,
            shadow_compactions_avoided=tally.would_avoid,
            estimated_requests=tally.estimated,
            unpriced_requests=tally.unpriced,
        )

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(add, astuple(self), astuple(other)))

    def __sub__(self, other: "Totals") -> "Totals":
        return Totals(*map(sub, astuple(self), astuple(other)))

    @property
    def tokens_saved(self) -> int:
        return self.prompt_tokens_without - self.prompt_tokens

    @property
    def dollars_saved(self) -> float:
        """Negative for a loss."""
        return self.dollars_without - self.dollars

    @property
    def is_priced(self) -> bool:
        return self.requests > self.unpriced_requests

    @property
    def is_shadow(self) -> bool:
        """A client that declares our tools pays for them in shadow mode too."""
        return bool(self.shadow_tokens_saved or self.shadow_dollars_saved) and self.tokens_saved <= 0

    def less_guesses(self) -> "Totals":
        """Older logs do not say which of their dollars are a guess."""
        if self.is_priced:
            return self
        return replace(self, dollars=0, dollars_without=0, dollars_saved_by_lifetime=0, shadow_dollars_saved=0)

    def as_json(self) -> Json:
        names = (*self.__struct_fields__, "tokens_saved", "dollars_saved")
        return {name: round(getattr(self, name), 6) for name in names}


def tally_of(response: Response) -> Tally:
    try:
        return Tally.of(response.tally)
    except ValidationError:
        return Tally()


def running(response: Response | None) -> Totals:
    """Return the conversation's totals up to and including this response."""
    return Totals.of(tally_of(response)).less_guesses() if response else Totals()


def shares(responses: Iterable[Response]) -> Iterator[tuple[Response, Tally, Totals]]:
    """Yield each response that this log paid for, with its tally and what it added to the totals."""
    before = Totals()
    for response in responses:
        if not response.inherited:
            tally = tally_of(response)
            now = Totals.of(tally)
            # The count begins again after a response that could not be counted.
            yield response, tally, (now - before if now.requests > max(1, before.requests - 1) else now).less_guesses()
            before = now


def added_up(responses: Iterable[Response]) -> Totals:
    return sum((share for _, _, share in shares(responses)), Totals())
