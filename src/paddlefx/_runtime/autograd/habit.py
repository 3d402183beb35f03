"""What a user's backward passes so far say about the next call."""


class Habit:
    """Many users leave `no_grad` out, so being able to ask for gradients says little."""

    def __init__(self, trains: bool) -> None:
        self.trains = trains
        """Whether backward is likely to come."""

        self.differentiates_twice = False
        self._in_vain, self._patience = 0, 8

    def note_backward(self, create_graph: bool) -> None:
        if not self.trains:
            self._patience *= 4
        self.trains, self._in_vain = True, 0
        self.differentiates_twice |= create_graph

    def note_no_backward(self) -> None:
        self._in_vain += 1
        self.trains &= self._in_vain < self._patience
