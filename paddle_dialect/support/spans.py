"""Spans of memory."""

from collections.abc import Iterable


def overlap(spans: Iterable[tuple[int, int, bool]]) -> bool:
    """Whether a span that is written overlaps any other. Each is a start, a stop and that flag."""
    reach = written_reach = 0
    for start, stop, is_written in sorted(spans):
        if start < (reach if is_written else written_reach) and start < stop:
            return True
        reach = max(reach, stop)
        if is_written:
            written_reach = max(written_reach, stop)
    return False
