"""Runs graphs on Paddle tensors: all that lies between the passes and a back end."""

from paddlefx._paddle.executable import BACKENDS, Executable, check_backend

__all__ = ["BACKENDS", "Executable", "check_backend"]
