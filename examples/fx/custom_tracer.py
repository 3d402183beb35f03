"""Choose the leaves: see ResNet as a chain of residual blocks."""

import paddle
from paddle.vision.models.resnet import BasicBlock

import paddlefx


class BlockTracer(paddlefx.Tracer):
    def is_leaf_layer(self, layer, path):
        return isinstance(layer, BasicBlock) or super().is_leaf_layer(layer, path)


traced = BlockTracer().trace(paddle.vision.models.resnet18())

traced.graph.print_tabular()
assert sum(str(node.target).startswith("layer") for node in traced.graph.nodes) == 8
