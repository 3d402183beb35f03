"""What the tracer costs: tracing a model once, its guards on each call, and a graph break."""

import time
import timeit

import paddle
from paddle.vision import models

import paddlefx
from paddlefx._api.compile import new_cache


def best_microseconds(call, number=10):
    return min(timeit.repeat(call, timer=time.thread_time, number=number, repeat=20)) / number * 1e6


def report(name, model, *inputs):
    start = time.thread_time()
    paddlefx.export(model.eval(), *inputs)
    tracing = time.thread_time() - start
    cache = new_cache("paddle", full_graph=True)
    cache.call(model, *inputs)
    (segment,) = cache.segments
    guards = best_microseconds(lambda: segment.accepts((model, *inputs)))
    print(f"{name:20} tracing {tracing:.2f} s, guards {guards:.0f} us")


def hundred_breaks(x):
    for _ in range(100):
        x = x * 0.5 + x.sum().item() * 0.01
    return x


def main():
    image, tokens = paddle.randn([1, 3, 64, 64]), paddle.randn([2, 7, 32])
    report("Transformer", paddle.nn.Transformer(32, 4, 2, 2, 64), tokens, tokens)
    report("MobileNetV3-Small", models.mobilenet_v3_small(), image)
    report("ResNet-50", models.resnet50(), image)
    x = paddle.ones([2, 3])
    for name, loop in (("eager", hundred_breaks), ("compiled", paddlefx.compile(hundred_breaks))):
        print(
            f"a step with a break, {name}: {best_microseconds(lambda f=loop: f(x), 1) / 100:.0f} us"
        )


if __name__ == "__main__":
    with paddle.no_grad():
        main()
