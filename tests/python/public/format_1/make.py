"""How the programs other than the classifier were written, with paddlefx 0.1.0, in this folder.

Each `.npz` holds an input at a size that the export did not see, and eager Paddle's results for
two calls with it.
"""

import tempfile

import numpy as np
import paddle
from paddle import nn

import paddlefx


class Assuming(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (2 if x.shape[0] > 2 else 3)


class Looping(nn.Linear):
    def forward(self, x):
        x = paddle.matmul(x, self.weight)
        while x.abs().sum() < 100:
            x = x * 2 if x.mean() > 0 else 1 - x * 3
        return x


class Counting(nn.Layer):
    def __init__(self, *sizes):
        super().__init__()
        self.register_buffer("total", paddle.rand(sizes[:1]))

    def forward(self, x):
        self.total.add_(x.sum(0))
        return x * self.total


class Nesting(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return {"pair": (y, [y.argmax(-1), None]), "name": "net", "mean": y.mean()}


class Narrow(nn.Layer):
    def __init__(self, *sizes):
        super().__init__()
        self.register_buffer("table", paddle.rand(sizes).astype("bfloat16"))

    def forward(self, x):
        return x.astype("bfloat16").astype("float32") @ self.table.astype("float32")


def program_of(model):
    if not isinstance(model, Looping):
        return paddlefx.export(model, paddlefx.varying(paddle.rand([4, 2]), 0))
    with tempfile.TemporaryDirectory() as folder:
        static = paddle.jit.to_static(model, [paddle.static.InputSpec([None, 2])], full_graph=True)
        paddle.jit.save(static, f"{folder}/model")
        return paddlefx.load(f"{folder}/model")


if __name__ == "__main__":
    for layer in (Assuming, Looping, Counting, Nesting, Narrow):
        models = []
        for _ in range(2):
            paddle.seed(0)
            models.append(layer(2, 2))
            models[-1].eval()
        name, x = layer.__name__.lower(), paddle.rand([3, 2])
        program_of(models[0]).save(f"{name}.mlir")
        leaves = paddle.utils.flatten([models[1](x) for _ in range(2)])
        np.savez(f"{name}.npz", x.numpy(), *(t.numpy() for t in leaves if paddle.is_tensor(t)))
