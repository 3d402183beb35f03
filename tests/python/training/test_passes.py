"""The functions that pfx-opt splits off are ordinary graphs: they save, load and run anywhere."""

import paddle
import pytest
from paddle import nn

import paddlefx
from cases.training_cases import leaf, rand, randomized
from harness.training_parity import assert_same
from paddlefx._cli.opt import main
from paddlefx.paddle_dialect import Module
from paddlefx.paddle_dialect.text import storage


class Net(nn.Layer):
    """It has each of the ops that only backward graphs hold."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(2, 4, 3, padding=1), nn.BatchNorm2D(4)
        self.table = nn.Embedding(5, 4)

    def forward(self, image, ids):
        pooled = nn.functional.max_pool2d(self.norm(self.conv(image)).tanh(), 2)
        return (pooled.mean([2, 3]) * self.table(ids)).topk(2)[0]


@pytest.mark.parametrize("backend", ["native", "reference", "paddle"])
def test_the_two_halves_give_eagers_gradients(backend, tmp_path):
    model, inputs = randomized(Net()), [leaf(3, 2, 4, 4), paddle.to_tensor([4, 0, 4])]
    paddlefx.export(model, *inputs).save(tmp_path / "model.mlir")
    flags = ["--autodiff", "--decompose", "--cse", "--split-forward-backward"]
    assert main([str(tmp_path / "model.mlir"), *flags, "-o", str(tmp_path / "split.mlir")]) == 0

    values = {"grad_out0": rand(3, 2)}
    graphs = storage.load(tmp_path / "split.mlir").graphs
    values |= dict(zip(graphs[0].input_names, (x.detach() for x in inputs), strict=True))
    for graph in graphs:
        storage.save(Module([graph]), tmp_path / "half.mlir")
        results = paddlefx.load(tmp_path / "half.mlir", backend)(
            *map(values.get, graph.input_names)
        )
        values |= zip(graph.marks.function["outputs"], results, strict=True)

    model(*inputs).backward(values["grad_out0"])
    expected = {f"grad_{graphs[0].input_names[0]}": inputs[0].grad}
    expected |= {f"grad_{n}": p.grad for n, p in model.named_parameters() if not p.stop_gradient}
    assert set(graphs[1].marks.function["outputs"]) == set(expected)
    assert_same([values[name] for name in expected], list(expected.values()))
