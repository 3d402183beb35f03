"""Gives the results of a compiled call their place in Paddle's autograd."""

from paddlefx._paddle.autograd.gradients import Gradients

__all__ = ["Gradients"]
