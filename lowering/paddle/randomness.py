"""Drawing the same random numbers twice."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import paddle


@contextmanager
def random_state(state: Any) -> Iterator[None]:
    """Draw from an earlier state, if one is given, and leave the user's stream where it is."""
    if state is None:
        yield
        return
    current = paddle.get_rng_state()
    paddle.set_rng_state(state)
    try:
        yield
    finally:
        paddle.set_rng_state(current)
