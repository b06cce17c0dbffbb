"""What the live check found. All of it but `detail` is in our own words and figures, and so is safe to pass on."""

from dataclasses import dataclass, field
from typing import Literal

from ctxsnip.core.codec import Json

Belief = Literal["tags", "breakpoints", "nudge", "cut", "thinking", "cache", "hour", "hour_price"]
State = Literal["held", "broken", "not applicable", "not tried"]

BELIEFS: dict[Belief, str] = {
    "tags": "Tags are accepted",
    "breakpoints": "Our cache breakpoints are accepted",
    "nudge": "A nudge is accepted",
    "cut": "A cut and its notice are accepted",
    "thinking": "Thinking is handled rightly",
    "cache": "The cache is read up to a cut",
    "hour": "The one-hour cache is accepted",
    "hour_price": "It is billed as one hour",
}
DEEDS = {"snipped": "Did it snip when nudged?", "recalled": "Did it recall?", "answered": "Did it answer rightly?"}
# A command spelt out here would lack --upstream, which may be private, and so take the key to another server.
SEE_WHY = "To see why, run the same command without --live."


@dataclass(frozen=True)
class Setting:
    name: str
    value: bool | str
    flag: str

    def __str__(self) -> str:
        """As a settings file has it."""
        return f"{self.name} = " + (f'"{self.value}"' if isinstance(self.value, str) else str(self.value).lower())


NO_HOUR = Setting("hour_cache", False, "--no-hour-cache")
DROP_THINKING = Setting("thinking", "drop", "--thinking drop")
KEEP_THINKING = Setting("thinking", "keep", "--thinking keep")
NO_AUTO = Setting("auto", False, "--no-auto")
SHADOW = Setting("shadow", True, "--shadow")


@dataclass(frozen=True)
class Verdict:
    state: State
    evidence: str
    # For a broken belief: what avoids it.
    setting: Setting | None = None
    # The provider's words, which may quote anything.
    detail: str = ""


@dataclass
class Report:
    client: str
    dialect: str = ""
    # Only if they are public names.
    model: str = ""
    host: str = ""
    verdicts: dict[Belief, Verdict] = field(default_factory=dict)
    # What the model did, and the evidence.
    deeds: dict[str, tuple[bool, str]] = field(default_factory=dict)
    requests: int = 0
    limit: str = ""
    spent: str = ""
    # Why it did not reach its end.
    stopped: str = ""
    detail: str = ""

    def note(self, belief: Belief, verdict: Verdict) -> None:
        """A belief that has broken once stays broken."""
        if self[belief].state != "broken":
            self.verdicts[belief] = verdict

    def __getitem__(self, belief: Belief) -> Verdict:
        return self.verdicts.get(belief) or Verdict("not tried", "The check ended before it.")

    @property
    def is_broken(self) -> bool:
        return any(each.state == "broken" for each in self.verdicts.values())

    def as_json(self) -> Json:
        """Each field is named here, so that none is passed on by accident."""
        from importlib.metadata import version

        beliefs = {
            name: {"state": each.state, "evidence": each.evidence, "setting": each.setting and str(each.setting)}
            for name, each in ((name, self[name]) for name in BELIEFS)
        }
        return {
            "ctxsnip": version("ctxsnip"),
            "client": self.client,
            "dialect": self.dialect or None,
            "model": self.model or None,
            "host": self.host or None,
            "beliefs": beliefs,
            "model_did": {name: {"did": did, "evidence": evidence} for name, (did, evidence) in self.deeds.items()},
            "requests": self.requests,
            "limit": self.limit or None,
            "spent": self.spent or None,
            "stopped": self.stopped or None,
        }
