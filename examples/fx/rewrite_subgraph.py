"""Rewrite a subgraph: a hand-written SiLU becomes Paddle's own."""

import paddle
from paddle.nn import functional as F

import paddlefx


def gate(x, y):
    return x * F.sigmoid(x) + y * F.sigmoid(y) + x * F.sigmoid(y)


traced = paddlefx.symbolic_trace(gate)
matches = paddlefx.replace_pattern(traced, lambda v: v * F.sigmoid(v), lambda v: F.silu(v))

print(traced.src)
x, y = paddle.randn([4]), paddle.randn([4])
assert len(matches) == 2
assert paddle.allclose(traced(x, y), gate(x, y), atol=1e-6)
