"""Runs independent loops side by side, such as the two directions of a recurrent layer.

Their steps are too short to be worth sharing among threads.
"""

from __future__ import annotations

from collections.abc import Sequence

from paddlefx.lowering.loops.buffers import Buffer, estimate
from paddlefx.lowering.loops.scalars import axes_of, points
from paddlefx.lowering.loops.stages import Fork, Loop, Step, leaves

_LONGEST_STEP = 2_000_000  # terms; a longer step keeps many threads busy by itself
_FURTHEST = 16  # steps between two loops


def fork_loops(steps: Sequence[Step]) -> list[Step]:
    steps = list(steps)
    for position, step in enumerate(steps):
        following = slice(position, position + _FURTHEST)
        if _has_short_steps(step):
            steps[following] = _paired(*steps[following])
    return steps


def _paired(first: Step, *following: Step) -> list[Step]:
    """Join `first` to a later loop, if there is one that does not depend on it."""
    before: list[Step] = []
    after: list[Step] = []
    for position, step in enumerate(following):
        if any(_conflict(step, other) for other in (first, *after)):
            after.append(step)
        elif _has_short_steps(step):
            return [*before, Fork((first, step)), *after, *following[position + 1 :]]
        else:
            before.append(step)
    return [first, *following]


def _has_short_steps(step: Step) -> bool:
    if not isinstance(step, Loop):
        return False
    sums = (whole for stage in leaves(step.body) for whole in stage.reductions)
    return sum(estimate(points([*axes_of(s), *s.over])) for s in sums) <= _LONGEST_STEP


def _touched(step: Step) -> tuple[set[Buffer], set[Buffer]]:
    stages = list(leaves([step]))
    read = {load.buffer for stage in stages for load in stage.loads}
    return read, {target.buffer for stage in stages for target in stage.targets}


def _conflict(one: Step, other: Step) -> bool:
    (read, written), (other_read, other_written) = _touched(one), _touched(other)
    if any(buffer.is_state for buffer in written | other_written):  # which must follow every check
        return True
    overwritten = (buffer.is_rewritten for buffer in written & other_written)
    return bool(read & other_written or written & other_read) or any(overwritten)
