"""Fold each batch norm into the convolution before it. (`paddlefx.compile` does this itself.)"""

import copy

import paddle
from paddle import nn

import paddlefx


@paddle.no_grad()
def fold(conv, norm):
    gain = norm.weight * paddle.rsqrt(norm._variance + norm._epsilon)
    bias = (0 if conv.bias is None else conv.bias) - norm._mean
    conv.weight.set_value(conv.weight * gain.reshape([-1, 1, 1, 1]))
    conv.bias = conv.create_parameter(gain.shape, is_bias=True)
    conv.bias.set_value(bias * gain + norm.bias)


model = paddle.vision.models.resnet18()
model.eval()
traced = paddlefx.symbolic_trace(copy.deepcopy(model))
layers = dict(traced.named_sublayers())
for node in traced.graph.nodes:
    if node.op == "call_module" and isinstance(layers[node.target], nn.BatchNorm2D):
        (source,) = node.args
        if isinstance(layers.get(source.target), nn.Conv2D) and len(source.users) == 1:
            fold(layers[source.target], layers[node.target])
            node.replace_all_uses_with(source)
            traced.graph.erase_node(node)
traced.delete_unused_layers()

x = paddle.randn([1, 3, 64, 64])
print(f"{len(model.sublayers())} layers before, {len(traced.sublayers())} after")
assert not any(isinstance(layer, nn.BatchNorm2D) for layer in traced.sublayers())
assert paddle.allclose(traced(x), model(x), atol=1e-3)
