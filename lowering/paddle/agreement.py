"""Whether the results of fused kernels differ from the unfused graph's by more than rounding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import paddle

from paddlefx.lowering.paddle.tensors import PaddleTensor
from paddlefx.paddle_dialect.ir.weights import Array

# As shares of an element's magnitude plus its result's scale. A GPU multiplies float32 in TF32.
_TOLERANCES = {paddle.float32: 1e-2, paddle.float16: 3e-2, paddle.bfloat16: 1e-1}
_FINEST_TOLERANCE = 1e-5

_FLIPS = 0.01
"""The share of an integer result that may differ, since rounding can tip a close comparison."""

_ONE_FLIP = 2
"""The integers that one such comparison changes, as when two ranks swap."""


@dataclass(frozen=True)
class Difference:
    description: str

    may_be_chance: bool = False
    """One tipped comparison explains it, but the result is too small to show that to be rare."""


class Comparison:
    """Compares the results of one graph, call after call."""

    def __init__(self) -> None:
        self._floors: defaultdict[int, float] = defaultdict(float)
        """By result, the largest magnitude so far, up to 1. A lone logit can be near 0."""

    def difference(
        self, results: Sequence[PaddleTensor], expected: Sequence[PaddleTensor]
    ) -> Difference | None:
        """The worst one, if there is any."""
        pairs = enumerate(zip(results, expected, strict=True))
        found = filter(None, (self._of_result(index, *pair) for index, pair in pairs))
        return min(found, key=lambda difference: difference.may_be_chance, default=None)

    def _of_result(self, index: int, got: PaddleTensor, wanted: PaddleTensor) -> Difference | None:
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return Difference(f"gave {got.dtype} {got.shape} for {wanted.dtype} {wanted.shape}")
        if not wanted.is_floating_point() and not wanted.is_complex():
            count = int(np.count_nonzero(got.numpy() != wanted.numpy()))
            if count <= _FLIPS * wanted.size:
                return None
            return Difference(f"changed {count} integers", may_be_chance=count <= _ONE_FLIP)
        tolerance = _TOLERANCES.get(wanted.dtype, _FINEST_TOLERANCE)
        wide = "complex128" if wanted.is_complex() else "float64"
        got, wanted = got.astype(wide).numpy(), wanted.astype(wide).numpy()
        allowed = tolerance * self._scale(index, wanted)
        wrong = ~np.isclose(got, wanted, rtol=tolerance, atol=allowed, equal_nan=True)
        if not wrong.any():
            return None
        return Difference(
            f"gave {got[wrong][0]:g} where the unfused graph gives {wanted[wrong][0]:g}"
        )

    def _scale(self, index: int, wanted: Array) -> float:
        """The size of the ordinary elements, which a mask or an outlier does not raise."""
        magnitudes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
        if not magnitudes.size:
            return self._floors[index]
        largest, quartile = magnitudes.max(), np.quantile(magnitudes, 0.25, method="lower")
        self._floors[index] = max(self._floors[index], min(largest, 1))
        return float(max(self._floors[index], min(largest, 8 * quartile)))
