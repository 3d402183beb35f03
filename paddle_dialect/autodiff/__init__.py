"""Differentiation. `prepare` a graph, `differentiate` its stages, and split it in two."""

from paddlefx.paddle_dialect.autodiff import rules as rules
from paddlefx.paddle_dialect.autodiff.flow import GradientStage, stages, whole
from paddlefx.paddle_dialect.autodiff.replaying import replaying_pullback
from paddlefx.paddle_dialect.autodiff.reverse import (
    PullbackSignature,
    differentiate,
    needs_eager_gradient,
    prepare,
)
from paddlefx.paddle_dialect.autodiff.split import Backward, Splitter

__all__ = [
    "Backward",
    "GradientStage",
    "PullbackSignature",
    "Splitter",
    "differentiate",
    "needs_eager_gradient",
    "prepare",
    "replaying_pullback",
    "stages",
    "whole",
]
