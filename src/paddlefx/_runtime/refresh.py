"""`refresh`, which has nothing to do until Paddle's tensors are being watched."""

from collections.abc import Callable

LISTENERS: list[Callable[[], None]] = []


def refresh() -> None:
    """Make every compiled function read its weights again on its next call."""
    for listener in LISTENERS:
        listener()
