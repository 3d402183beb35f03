"""Predicts whether `backward()` will follow a call, from what followed the earlier ones."""

import weakref


class BackwardPredictor:
    """Many users leave `no_grad` out, so being able to ask for gradients says little."""

    def __init__(self, trains: bool) -> None:
        self.differentiates_twice = False
        self._trains = trains
        self._dropped_calls: list[object] = []
        """One entry for each call in a row whose results were freed without a backward pass."""

        self._most_dropped = 8

    def expects_backward(self) -> bool:
        if len(self._dropped_calls) >= self._most_dropped:
            self._trains = False
            self._dropped_calls.clear()
        return self._trains

    def expect_backward(self) -> None:
        self._trains = True
        self._dropped_calls.clear()

    def note_backward(self, create_graph: bool) -> None:
        if not self._trains:  # a wrong prediction is costly, so wait longer before the next
            self._most_dropped *= 4
        self.expect_backward()
        self.differentiates_twice |= create_graph

    def track(self, call: object) -> object:
        """Count the call as dropped if it is freed while the returned object lives.

        The callback is C code: a call is freed in a destructor of Paddle's, where running Python
        could abort an exiting process.
        """
        return weakref.ref(call, self._dropped_calls.append)
