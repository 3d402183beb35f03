"""Plans which temporaries share memory. The plan holds for every size that they may have."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from paddlefx.lowering.loops.buffers import Buffer, Temporary, estimate


@dataclass(eq=False)
class Region:
    """Memory for buffers that are never live together. It is as large as the largest."""

    buffers: list[Buffer] = field(default_factory=list)
    typical_bytes: int = 0


def plan_regions(uses: Sequence[Iterable[Buffer]]) -> list[Region]:
    """Assign regions like registers, given the buffers that are touched at each moment."""
    moments = [[b for b in dict.fromkeys(used) if isinstance(b, Temporary)] for used in uses]
    last_use = {buffer: moment for moment, used in enumerate(moments) for buffer in used}
    homes: dict[Buffer, Region] = {}
    free: list[Region] = []
    for moment, used in enumerate(moments):
        for buffer in used:
            if buffer not in homes:
                homes[buffer] = _take(free, estimate(buffer.bytes))
                homes[buffer].buffers.append(buffer)
        free += [homes[buffer] for buffer in used if last_use[buffer] == moment]
    return list(dict.fromkeys(homes.values()))


def _take(free: list[Region], size: int) -> Region:
    """The smallest region that fits, or else the largest. The one freed last is still in cache."""
    fitting = [region for region in reversed(free) if region.typical_bytes >= size]
    if fitting:
        region = min(fitting, key=lambda region: region.typical_bytes)
    else:
        region = max(reversed(free), key=lambda region: region.typical_bytes, default=Region())
    if region in free:
        free.remove(region)
    region.typical_bytes = max(region.typical_bytes, size)
    return region
