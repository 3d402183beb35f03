"""Wrap a model's output: a classifier returns its best classes with their probabilities."""

import paddle
from paddle import nn

import paddlefx

traced = paddlefx.symbolic_trace(nn.Sequential(nn.Linear(8, 10)))
output = traced.graph.nodes[-1]
probabilities = traced.graph.call_function(nn.functional.softmax, output.args)
best = paddlefx.Proxy(probabilities).topk(3)
output.args = ({"probabilities": best[0].node, "classes": best[1].node},)

print(traced.src)
assert traced(paddle.randn([2, 8]))["classes"].shape == [2, 3]
