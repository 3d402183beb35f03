"""What every layer of the runtime builds, and hands to the one above."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Runner(NamedTuple):
    run: Callable[..., list[Any]]
    """From a graph's inputs, as Paddle tensors and integers, to a fresh tensor for each result."""

    reload_weights: Callable[[], None]
    """Makes anew whatever was derived from the weights."""
