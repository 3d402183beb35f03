"""Cuts a graph's launches into phases, between which its caller may free and allocate tensors.

A backward pass reads what forward saved and writes gradients. In one call, all of both would exist
at once, beside the largest arena. In phases, a gradient takes the place of a dead saved value.
The cuts fall between kernels, so they cost no fusion and no change of layout.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from paddlefx.lowering.cpu.launches import Action, Launch
from paddlefx.lowering.loops.buffers import Argument, Buffer, Temporary, estimate
from paddlefx.lowering.loops.stages import expand, leaves
from paddlefx.lowering.routines import Phase
from paddlefx.paddle_dialect import Size

_MOST_PHASES = 32
_LEAST_PHASE_BYTES = 4 << 20


def cut_into_phases(
    actions: Sequence[Action], inputs: int, results: int, donated: Collection[int]
) -> list[Phase[list[Action]]]:
    groups = list(_groups(actions, _bytes_allocated_or_freed(actions, inputs, donated)))
    used = [_buffers(group) for group in groups]
    sharers = Counter(buffer for buffers in used for buffer in buffers)
    carried: dict[Buffer, int] = {}
    phases = []
    for group, buffers in zip(groups, used, strict=True):
        born = [b for b in buffers if isinstance(b, Temporary) and sharers[b] > 1]
        born = [buffer for buffer in born if buffer not in carried]
        carried |= {b: position for position, b in enumerate(born, inputs + results + len(carried))}
        positions = {b: carried[b] for b in buffers if b in carried}
        positions |= {b: b.position for b in buffers if isinstance(b, Argument)}
        sizes = [buffer.bytes for buffer in born]
        phases.append(Phase(_taking(group, list(positions)), list(positions.values()), sizes))
    return phases


def _buffers(actions: Sequence[Action]) -> list[Buffer]:
    return list(dict.fromkeys(buffer for launch in leaves(actions) for buffer in launch.buffers))


def _bytes_allocated_or_freed(
    actions: Sequence[Action], inputs: int, donated: Collection[int]
) -> list[int]:
    """For each action, the bytes of the results that it writes first, and the donated inputs that
    it reads last. A phase holds all of these at once, so their sum is what the cuts limit.
    """
    moments: dict[Argument, int] = {}
    for moment, action in enumerate(actions):
        for buffer in _buffers([action]):
            if isinstance(buffer, Argument) and buffer.position in donated:
                moments[buffer] = moment
            elif isinstance(buffer, Argument) and buffer.position >= inputs:
                moments.setdefault(buffer, moment)
    byte_counts = [0] * len(actions)
    for buffer, moment in moments.items():
        byte_counts[moment] += estimate(buffer.bytes)
    return byte_counts


def _groups(actions: Sequence[Action], byte_counts: Sequence[int]) -> Iterator[Sequence[Action]]:
    most = max(_LEAST_PHASE_BYTES, 2 * sum(byte_counts) // _MOST_PHASES)
    start = total = 0
    for moment, count in enumerate(byte_counts):
        if total and total + count > most:
            yield actions[start:moment]
            start, total = moment, 0
        total += count
    yield actions[start:]


def _taking(actions: Sequence[Action], buffers: Sequence[Buffer]) -> list[Action]:
    """The same actions, with just these buffers as their arguments."""
    arguments: dict[Buffer | Size, Argument] = {
        buffer: Argument(buffer.shape, buffer.dtype, position)
        for position, buffer in enumerate(buffers)
    }

    def rebound(launch: Launch) -> list[Launch]:
        return [replace(launch, operands=tuple(arguments.get(x, x) for x in launch.operands))]

    return expand(actions, rebound)
