"""Invert a chain of functions, by building its graph backwards."""

import paddle

import paddlefx

INVERSES = {paddle.exp: paddle.log, paddle.sinh: paddle.asinh, paddle.tanh: paddle.atanh}


def invert(function):
    graph = paddlefx.Graph()
    value = graph.placeholder("y")
    for node in reversed(paddlefx.symbolic_trace(function).graph.nodes):
        if node.op == "call_function":
            value = graph.call_function(INVERSES[node.target], (value,))
    graph.output(value)
    return paddlefx.GraphLayer(None, graph)


def warp(x):
    return paddle.exp(paddle.sinh(paddle.tanh(x)))


unwarp, x = invert(warp), paddle.rand([4])
print(unwarp.src)
assert paddle.allclose(unwarp(warp(x)), x, atol=1e-5)
