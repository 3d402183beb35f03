"""`refresh`, which has nothing to do until Paddle's tensors are being watched."""

from collections.abc import Callable

_listeners: list[Callable[[], None]] = []


def on_refresh(listener: Callable[[], None]) -> None:
    _listeners.append(listener)


def refresh() -> None:
    """Make every compiled function read its weights again on its next call."""
    for listener in _listeners:
        listener()
