"""Compile ResNet-50, and compare it with eager Paddle. The weights are random."""

import statistics
import time

import paddle

import paddlefx


def milliseconds(model, x, calls):
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        model(x)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


paddle.seed(0)
model = paddle.vision.models.resnet50()
model.eval()
image = paddle.randn([1, 3, 224, 224])
fast = paddlefx.compile(model, full_graph=True)

with paddle.no_grad():
    first_call = milliseconds(fast, image, calls=1)
    compiled = milliseconds(fast, image, calls=20)
    eager = milliseconds(model, image, calls=5)
    expected = model(image)
    difference = float((fast(image) - expected).abs().max() / expected.abs().max())
    report = paddlefx.explain(model, image)

print("ResNet-50 on one 224 x 224 image")
print(f"  eager       {eager:7.1f} ms")
print(f"  compiled    {compiled:7.1f} ms, {eager / compiled:.1f} times as fast")
print(f"  first call  {first_call / 1e3:7.1f} s")
print(f"  difference  {difference:7.1e} of the largest result\n")
print(report)
