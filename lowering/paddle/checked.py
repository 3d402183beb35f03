"""Trusting fused GPU kernels only once they have agreed with the unfused graph."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import paddle

from paddlefx.lowering.paddle.tensors import PaddleTensor
from paddlefx.paddle_dialect.support.errors import CompileError
from paddlefx.paddle_dialect.support.interrupts import propagate_interrupt

Run: TypeAlias = Callable[..., list[PaddleTensor]]

# As shares of a result's largest magnitude. A GPU multiplies float32 in TF32, with ten bits.
_TOLERANCES = {paddle.float32: 1e-2, paddle.float16: 3e-2, paddle.bfloat16: 1e-1}
_FINEST_TOLERANCE = 1e-5

_FLIPS = 0.01
"""The share of an integer result that may differ, since rounding can tip a close comparison."""


class Checked:
    """Runs `fused` beside `unfused` at first. After a mismatch or an error, only `unfused` runs.

    Both must be free of effects. Under `strict`, a fault is raised instead of being warned of.
    """

    def __init__(self, fused: Run, unfused: Run, strict: bool) -> None:
        self._fused = fused
        self._unfused = unfused
        self._strict = strict
        self._is_trusted = False
        self.is_rejected = False

    def __call__(self, *inputs: Any) -> list[PaddleTensor]:
        if self.is_rejected:
            return self._unfused(*inputs)
        try:
            results = self._fused(*inputs) if self._is_trusted else None
        except Exception as error:
            propagate_interrupt(error)
            results = None
        return self._compare(inputs) if results is None else results

    def _compare(self, inputs: Sequence[Any]) -> list[PaddleTensor]:
        expected = self._unfused(*inputs)  # an error here is the caller's own
        try:
            results = self._fused(*inputs)
            fault = next(filter(None, map(_disagreement, results, expected)), None)
        except Exception as error:
            propagate_interrupt(error)
            fault = f"raised {type(error).__name__}: {error}"
        if fault is None:
            self._is_trusted = True
            return results
        message = f"Paddle's fused kernels {fault}"
        if self._strict:
            raise CompileError(message)
        self.is_rejected = True
        warnings.warn(f"paddlefx: {message}. The graph runs unfused.", RuntimeWarning, stacklevel=2)
        return expected


def _disagreement(result: PaddleTensor, expected: PaddleTensor) -> str | None:
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        return f"gave {result.dtype} {result.shape} for {expected.dtype} {expected.shape}"
    if not expected.is_floating_point() and not expected.is_complex():
        differing = np.count_nonzero(result.numpy() != expected.numpy())
        return f"changed {differing} integers" if differing > _FLIPS * expected.size else None
    got, wanted = (
        t.astype("complex128" if t.is_complex() else "float64") for t in (result, expected)
    )
    got, wanted = got.numpy(), wanted.numpy()
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    allowed = _TOLERANCES.get(expected.dtype, _FINEST_TOLERANCE) * largest
    wrong = ~np.isclose(got, wanted, rtol=0, atol=allowed, equal_nan=True)
    if wrong.any():
        return f"gave {got[wrong][0]:g} where the unfused graph gives {wanted[wrong][0]:g}"
    return None
