"""Build a graph with ordinary operators and methods, on proxies."""

import paddle

import paddlefx

graph = paddlefx.Graph()
x, y = (paddlefx.Proxy(graph.placeholder(name)) for name in "xy")
graph.output((x - y).square().sum().sqrt().node)
distance = paddlefx.GraphLayer(None, graph)

graph.print_tabular()
assert distance(paddle.to_tensor([3.0, 4.0]), paddle.zeros([2])).item() == 5
