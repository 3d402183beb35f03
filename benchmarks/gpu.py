"""Time paddlefx beside eager Paddle and Paddle Inference on a GPU.

    python benchmarks/gpu.py [--test] [--dtype float16] [resnet50 ...]

Inputs and results stay on the device for every engine, and every result is checked against eager.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import paddle
from paddle import nn

import paddlefx

TESTS = Path(__file__).parents[1] / "tests" / "python" / "paddle_kernels" / "test_on_gpu.py"


class Encoder(nn.Layer):
    def __init__(self, width, heads, layers, length):
        super().__init__()
        self.words, self.positions = nn.Embedding(30522, width), nn.Embedding(length, width)
        self.norm = nn.LayerNorm(width)
        layer = nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu")
        self.layers = nn.TransformerEncoder(layer, layers)

    def forward(self, ids):
        positions = paddle.arange(ids.shape[1]).unsqueeze(0)
        return self.layers(self.norm(self.words(ids) + self.positions(positions)))


def images(batch):
    return paddle.randn([batch, 3, 224, 224])


def words(batch):
    return paddle.randint(0, 30522, [batch, 128])


WORKLOADS = {
    "resnet50": lambda: (paddle.vision.models.resnet50(), images(1)),
    "resnet50_b32": lambda: (paddle.vision.models.resnet50(), images(32)),
    "minilm": lambda: (Encoder(384, 12, 6, 128), words(1)),
    "bert_base_b16": lambda: (Encoder(768, 12, 12, 128), words(16)),
}


def paddle_inference(model, x, folder):
    static = paddle.jit.to_static(
        model, [paddle.static.InputSpec(x.shape, x.dtype)], full_graph=True
    )
    paddle.jit.save(static, f"{folder}/model")
    config = paddle.inference.Config(f"{folder}/model.json", f"{folder}/model.pdiparams")
    config.disable_glog_info()
    if x.place.is_gpu_place():
        config.enable_use_gpu(256, x.place.gpu_device_id())
    predictor = paddle.inference.create_predictor(config)
    return lambda x: predictor.run([x])[0]


def milliseconds(run, x, calls):
    """The median of five rounds, after one to warm up."""
    rounds = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(calls):
            result = run(x)
        result.numpy()  # waits for the device
        rounds.append((time.perf_counter() - start) / calls * 1e3)
    return statistics.median(rounds[1:])


def calibrated(model, x):
    """Without real statistics, the activations of an untrained ResNet overflow float16."""
    for layer in model.sublayers():
        if isinstance(layer, nn.BatchNorm2D):
            layer._momentum = 0.0
    model(x)
    model.eval()
    return model


@paddle.no_grad()
def measure(name, dtype, calls):
    paddle.seed(0)
    model, x = WORKLOADS[name]()
    model = calibrated(model, x)
    if dtype != "float32":  # leaves the norms' parameters in float32, as their kernels want
        model = paddle.amp.decorate(model, level="O2", dtype=dtype)
        x = x.astype(dtype) if x.is_floating_point() else x
    expected = model(x).astype("float32")
    with tempfile.TemporaryDirectory() as folder:
        engines = {
            "eager": lambda: model,
            "paddlefx": lambda: paddlefx.compile(model, backend="paddle", full_graph=True),
            # Last, because saving converts the model in place.
            "Paddle Inference": lambda: paddle_inference(model, x, folder),
        }
        for engine, prepare in engines.items():
            run = prepare()
            error = float((run(x).astype("float32") - expected).norm() / expected.norm())
            took = milliseconds(run, x, calls)
            print(f"{name:14} {engine:17} {took:9.2f} ms   error {error:.1e}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--test", action="store_true", help="run the GPU tests first")
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--calls", type=int, default=50, help="in each timed round")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if options.calls < 1:
        parser.error("--calls must be 1 or more")
    has_gpu = paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count()
    if options.device == "gpu" and not has_gpu:
        sys.exit("This needs a GPU and a CUDA build of Paddle: see requirements-gpu.txt.")
    status = options.test and subprocess.run([sys.executable, "-m", "pytest", TESTS]).returncode
    paddle.set_device(options.device)
    where = paddle.device.cuda.get_device_name() if options.device == "gpu" else "CPU"
    print(f"{where}, Paddle {paddle.__version__}, {options.dtype}")
    for name in options.workloads or WORKLOADS:
        measure(name, options.dtype, options.calls)
    sys.exit(int(status))


if __name__ == "__main__":
    main()
