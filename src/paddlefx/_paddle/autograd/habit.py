"""What a user's backward passes so far say about the next call."""

import weakref


class Habit:
    """Many users leave `no_grad` out, so being able to ask for gradients says little."""

    def __init__(self, trains: bool) -> None:
        self.differentiates_twice = False
        self._trains, self._patience = trains, 8
        self._in_vain: list[object] = []

    def expects_backward(self) -> bool:
        if len(self._in_vain) >= self._patience:
            self._trains = False
            self._in_vain.clear()
        return self._trains

    def expect_backward(self) -> None:
        self._trains = True
        self._in_vain.clear()

    def note_backward(self, create_graph: bool) -> None:
        if not self._trains:
            self._patience *= 4
        self.expect_backward()
        self.differentiates_twice |= create_graph

    def awaiting(self, call: object) -> object:
        """A call that dies while this lives was in vain.

        It dies in a destructor of Paddle's, where running Python could abort an exiting process.
        """
        return weakref.ref(call, self._in_vain.append)
