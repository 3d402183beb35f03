"""One of two processes that train under DataParallel. It prints a sum of its final weights."""

import numpy as np
import paddle

from cases.training_cases import conv_net, fit, rand, state
from harness.training_parity import assert_as_eager

final_sums = []


def train(model, parallel):
    np.random.seed(paddle.distributed.get_rank())
    optimizer = paddle.optimizer.SGD(0.02, parameters=model.parameters())
    with parallel.no_sync():
        parallel(rand(4, 2, 4, 4)).mean().backward()
    losses = fit(parallel, optimizer, (4, 2, 4, 4), steps=3)
    final_sums.append(float(model[0].weight.sum()))
    return losses, state(model)


def compiled_inside(wrap):
    model = conv_net()
    return train(model, paddle.DataParallel(wrap(model)))


def compiled_outside(wrap):
    model = conv_net()
    return train(model, wrap(paddle.DataParallel(model)))


paddle.distributed.init_parallel_env()
assert_as_eager(compiled_inside)
assert_as_eager(compiled_outside, full_graph=False)
print(final_sums)
