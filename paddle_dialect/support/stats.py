"""Counters of what the compiler has done in this process."""

from dataclasses import dataclass, field, replace


@dataclass
class Stats:
    traces: int = 0
    """How often Python code was traced."""

    graph_runs: int = 0
    """How often a compiled graph ran."""

    fallback_ops: set[str] = field(default_factory=set)
    """The ops that the native or the reference back end left to Paddle's kernels."""


COUNTERS = Stats()


def stats() -> Stats:
    """A snapshot of the counters."""
    return replace(COUNTERS, fallback_ops=set(COUNTERS.fallback_ops))
