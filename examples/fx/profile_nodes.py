"""Time each node of a model, with an interpreter."""

import time

import paddle

import paddlefx


class Stopwatch(paddlefx.Interpreter):
    def run_node(self, n):
        start = time.perf_counter()
        result = super().run_node(n)
        n.meta["seconds"] = time.perf_counter() - start
        return result


model = paddle.vision.models.resnet18()
model.eval()
traced, x = paddlefx.symbolic_trace(model), paddle.randn([1, 3, 64, 64])
assert paddle.allclose(Stopwatch(traced).run(x), model(x))

for node in sorted(traced.graph.nodes, key=lambda node: -node.meta["seconds"])[:5]:
    print(f"{node.meta['seconds'] * 1e3:6.2f} ms  {node.meta['layer']}")
