"""Take a feature pyramid from a classifier."""

import paddle

import paddlefx

backbone = paddlefx.extract_features(
    paddle.vision.models.resnet18(), {"layer2": "p3", "layer3": "p4"}
)
shapes = {name: list(x.shape) for name, x in backbone(paddle.randn([1, 3, 64, 64])).items()}

print(shapes)
assert shapes == {"p3": [1, 128, 8, 8], "p4": [1, 256, 4, 4]}
