"""Replace an op: every addition becomes a maximum."""

import operator

import paddle

import paddlefx


def merge(x, y):
    return (x + y) * paddle.add(x, x)


traced = paddlefx.symbolic_trace(merge)
for node in traced.graph.nodes:
    if node.target in (operator.add, paddle.add):
        with traced.graph.inserting_after(node):
            node.replace_all_uses_with(traced.graph.call_function(paddle.maximum, node.args))
        traced.graph.erase_node(node)

print(traced.src)
assert traced(paddle.to_tensor(2.0), paddle.to_tensor(5.0)).item() == 10
