"""What one pass did, and what it nearly did."""

from collections import Counter
from dataclasses import dataclass, field

from paddlefx.paddle_dialect.support.errors import Origin


@dataclass(frozen=True)
class Refusal:
    """Ops that had a rule's structure, but not all else that it needs."""

    rule: str
    origin: Origin
    reason: str


@dataclass
class PassReport:
    name: str
    fired: Counter[str] = field(default_factory=Counter)
    """How often each rule, or each kind of change, was applied."""
    refusals: list[Refusal] = field(default_factory=list)
    seconds: float = 0.0
