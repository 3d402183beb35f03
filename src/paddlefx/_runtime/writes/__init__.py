"""A graph's updates as the writes that made them, so that each touches only what eager touches."""

from paddlefx._runtime.writes.extraction import extract_writes
from paddlefx._runtime.writes.running import DeferredWrites, commit_in, runner_for

__all__ = ["DeferredWrites", "commit_in", "extract_writes", "runner_for"]
