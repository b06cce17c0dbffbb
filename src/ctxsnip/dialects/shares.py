"""Describing and patching content by its authors, in any dialect."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import OUTPUT, WHOLE, Part, Result, estimate_tokens
from ctxsnip.dialects import authors
from ctxsnip.dialects.authors import Author


def result_of(call_id: str, text: str, tokens: int, *, failed: bool, running: bool, takes_text: bool) -> Result:
    typed = authors.typed_in(text)
    # Where a person wrote all of the text, any picture is theirs too.
    typed_tokens = tokens if typed and typed == text else estimate_tokens(typed)
    instruction_tokens = estimate_tokens(authors.instructions_in(text))
    return Result(call_id, tokens, failed, running, instruction_tokens, typed_tokens, takes_text)


def _outlives(text: str, author: Author, keep_typed: bool) -> bool:
    """Output that a cut has not cleared shares the fate of what it looks like: a reminder, or typed text."""
    is_clients = author == "client" or (author == "tool" and authors.is_instruction(text))
    return not authors.is_passing(text) if is_clients else keep_typed


class Shares(NamedTuple):
    """The content parts of a user or system message, each with its author."""

    parts: Sequence[Json]
    authors: list[Author]

    @classmethod
    def of(cls, parts: Sequence[Json]) -> "Shares":
        return cls(parts, authors.of_parts(parts))

    @property
    def typed(self) -> bool:
        return "person" in self.authors

    def _outputs(self) -> list[int]:
        """Return where a tool's output stands outside a result."""
        by_tools = (at for at, author in enumerate(self.authors) if author == "tool")
        return [at for at in by_tools if self.parts[at].get("type") != "tool_result"]

    def output(self, tokens_of: Callable[[Json], int]) -> Result | None:
        outputs = self._outputs()
        return Result(OUTPUT, sum(tokens_of(self.parts[at]) for at in outputs)) if outputs else None

    @property
    def trails(self) -> bool:
        return not self.typed and any(
            author == "tool" or authors.is_passing(part.get("text", ""))
            for part, author in zip(self.parts, self.authors, strict=True)
        )

    def read(self, parts_of: Callable[[Json], list[Part]]) -> list[Part]:
        found, outputs = [], self._outputs()
        for at, author in enumerate(self.authors):
            for part in parts_of(self.parts[at]):
                if at in outputs:
                    found.append(
                        replace(part, kind="result" if "text" in self.parts[at] else part.kind, call_id=OUTPUT)
                    )
                elif part.kind == "text" and author == "client":
                    found.append(replace(part, kind="instructions"))
                else:
                    found.append(part)
        return found

    def residue(self, *, keep_typed: bool) -> dict[int, Json]:
        """Return by position what outlives the message's removal."""
        return {
            at: part
            for at, (part, author) in enumerate(zip(self.parts, self.authors, strict=True))
            if part.get("type") != "tool_result" and _outlives(part.get("text", ""), author, keep_typed)
        }

    def cleared(self, texts: Mapping[str, str], text_type: str = "text") -> dict[int, Json]:
        """Return the parts by position, with the text for OUTPUT in place of all output. An empty one leaves none."""
        placeholder = texts.get(OUTPUT)
        outputs = [] if placeholder is None else list(range(len(self.parts))) if WHOLE in texts else self._outputs()
        kept = dict(enumerate(self.parts))
        for at in outputs[:-1] if placeholder else outputs:
            del kept[at]
        if placeholder and outputs:
            # The last part is the one that may hold the client's breakpoint.
            breakpoint = {key: value for key, value in kept[outputs[-1]].items() if key == "cache_control"}
            kept[outputs[-1]] = {"type": text_type, "text": placeholder, **breakpoint}
        return kept
