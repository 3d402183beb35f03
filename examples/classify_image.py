"""Say what a photograph shows, with a compiled ResNet-18 trained on ImageNet.

python examples/classify_image.py [PHOTO]     (by default, scikit-learn's picture of a temple)
"""

import json
import sys
from pathlib import Path

import paddle
from huggingface_hub import hf_hub_download
from paddle.vision import transforms
from PIL import Image
from sklearn.datasets import load_sample_image

import paddlefx
from published import resnet18

photo = Image.open(sys.argv[1]) if sys.argv[1:] else Image.fromarray(load_sample_image("china.jpg"))
prepare = transforms.Compose(
    [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)
config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
labels = json.loads(config.read_text("utf-8"))["id2label"]

classify = paddlefx.compile(resnet18(), full_graph=True)
with paddle.no_grad():
    scores = classify(prepare(photo.convert("RGB"))[None])[0]

chances, classes = paddle.nn.functional.softmax(scores).topk(3)
for chance, index in zip(chances.tolist(), classes.tolist(), strict=True):
    print(f"{chance:6.1%}  {labels[str(index)]}")
