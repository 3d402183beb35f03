"""Gives the results of a compiled call their place in Paddle's autograd."""

from paddlefx._paddle.autograd.gradients import Gradients
from paddlefx._paddle.autograd.snapshots import Snapshots

__all__ = ["Gradients", "Snapshots"]
