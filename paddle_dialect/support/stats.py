"""Counters of what the compiler has done in this process."""

from dataclasses import dataclass, field, replace


@dataclass
class Stats:
    traces: int = 0
    """How often Python code was traced."""

    graph_runs: int = 0
    """How often a compiled graph ran."""

    fallback_ops: set[str] = field(default_factory=set)
    """The ops of forward and backward passes that a back end left to Paddle's kernels."""

    failures: int = 0
    """How often the compiler failed, and the code ran on Paddle instead."""


COUNTERS = Stats()


def stats() -> Stats:
    """A snapshot of the counters."""
    return replace(COUNTERS, fallback_ops=set(COUNTERS.fallback_ops))
