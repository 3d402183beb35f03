"""Inline a function that was kept whole, by calling it on proxies of the node's arguments."""

import paddle

import paddlefx


@paddlefx.wrap
def softsign(x):
    return x / (1 + x.abs())


traced = paddlefx.symbolic_trace(lambda x: softsign(x * 3) - 1)
for node in traced.graph.nodes:
    if node.target is softsign:
        with traced.graph.inserting_before(node):
            node.replace_all_uses_with(softsign(*map(paddlefx.Proxy, node.args)).node)
        traced.graph.erase_node(node)

print(traced.src)
assert "softsign" not in traced.src
assert traced(paddle.to_tensor(1.0)).item() == -0.25
