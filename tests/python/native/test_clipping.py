"""A value that is not finite reaches only the results that it feeds, as in eager code."""

import functools

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from harness.native_harness import randn
from harness.training_parity import assert_as_eager

transposed = F.conv2d_transpose
partial = functools.partial

# A function, and the shapes of its image and its filter.
CONVOLUTIONS = {
    "transposed": (transposed, (1, 1, 2, 2), (1, 1, 3, 3)),
    "winograd": (transposed, (2, 32, 12, 13), (32, 32, 3, 3)),
    "strided": (partial(transposed, stride=2, padding=1), (2, 8, 5, 6), (8, 20, 4, 4)),
    "dilated": (
        partial(transposed, stride=(1, 2), dilation=(3, 1), output_padding=(0, 1), groups=2),
        (1, 8, 5, 6),
        (8, 8, 2, 3),
    ),
    "depthwise": (partial(transposed, groups=16), (1, 16, 6, 9), (16, 1, 3, 3)),
    "line": (partial(F.conv1d_transpose, stride=2), (2, 4, 9), (4, 6, 5)),
    "plain": (partial(F.conv2d, padding=1), (2, 32, 12, 13), (32, 32, 3, 3)),
    "plain_strided": (partial(F.conv2d, stride=2), (2, 8, 9, 10), (12, 8, 3, 3)),
    "volume": (partial(F.conv3d, stride=(2, 1, 2)), (1, 4, 5, 4, 6), (4, 4, 3, 2, 2)),
}


def spoiled(shape, values=()):
    array = randn(*shape)
    array.flat[np.random.choice(array.size, len(values))] = values
    return paddle.to_tensor(array, stop_gradient=False)


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, backend):
    function, image, filter = CONVOLUTIONS[name]

    def scenario(wrap):
        convolve, seen = wrap(lambda x, weight: function(x, weight)), []
        for in_filter, in_gradient in [([np.inf], ()), ([np.nan, -np.inf], ()), ((), [np.inf])]:
            x, weight = spoiled(image), spoiled(filter, in_filter)
            y = convolve(x, weight)
            seen += [y, *paddle.grad(y, [x, weight], spoiled(y.shape, in_gradient))]
        return [tensor / 16 for tensor in seen]

    assert_as_eager(scenario, backend)


def test_a_constant_filter_at_changing_sizes():
    def scenario(wrap):
        layer = paddle.nn.Conv2DTranspose(16, 24, 3, stride=2)
        layer.weight.set_value(spoiled(layer.weight.shape, [np.inf, -np.inf, np.nan]))
        compiled = wrap(layer)
        with paddle.no_grad():
            return [compiled(spoiled((1, 16, *sides))) for sides in [(4, 5), (7, 3), (2, 9)]]

    assert_as_eager(scenario)
