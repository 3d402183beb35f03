"""Small graphs that reach every template of the native back end, at awkward sizes.

Each is a function, its input shapes, and other values for the sizes that may vary.
"""

from harness.native_harness import Case, randn
from paddlefx.paddle_dialect import ops

PROGRAMS = {}


def program(*shapes, vary=None):
    def register(function):
        PROGRAMS[function.__name__] = function, shapes, vary or {}
        return function

    return register


def build(name, is_dynamic=False):
    function, shapes, vary = PROGRAMS[name]
    return Case(function, *(randn(*shape) for shape in shapes), dynamic=vary if is_dynamic else ())


def other_inputs(name):
    _, shapes, vary = PROGRAMS[name]
    for values in zip(*vary.values(), strict=True):
        sizes = dict(zip(vary, values, strict=True))
        yield [randn(*(sizes.get(size, size) for size in shape)) for shape in shapes]


def conv(weight, x, filters, size=1, stride=1, groups=1, dilation=1):
    kernel = weight(filters, x.shape[1] // groups, size, size)
    padding = (size // 2 * dilation,) * 2
    y = ops.conv2d(x, kernel, (stride,) * 2, padding, dilations=(dilation,) * 2, groups=groups)
    return ops.add(y, weight(filters, 1, 1))


def linear(weight, x, width):
    return ops.add(ops.matmul(x, weight(x.shape[-1], width)), weight(width))


IMAGES = {2: (1, 3, 1), 13: (1, 6, 33), 17: (2, 23, 16)}


@program((5, 37), (37,), (), vary={5: (1, 70), 37: (3, 1030)})
def elementwise(weight, x, row, scalar):
    return ops.multiply(ops.gelu(ops.add(x, row)), ops.sigmoid(scalar)), ops.tanh(scalar)


@program((3, 1, 7), (40001,), vary={40001: (1, 64, 9999)})
def broadcasts(weight, x, long):
    return ops.subtract(x, ops.reshape(ops.exp(x), (3, 7, 1))), ops.relu(long)


@program((3, 11, 45), vary={3: (1, 2), 11: (1, 40), 45: (2, 300)})
def reductions(weight, x):
    return ops.sum(x), ops.mean(x, (1,)), ops.max(x, (0, 2)), ops.argmax(x, 1), ops.argmin(x, 2)


@program((3, 1701, 7), (1701, 24), vary={3: (1, 5), 1701: (2, 2048)})
def long_reductions(weight, x, y):
    flat = ops.flatten(x, 0, 1)
    gram = ops.matmul(flat, flat, transpose_x=True)
    return ops.sum(ops.abs(x)), ops.max(x, (0, 1)), ops.sum(ops.multiply(y, y), (0,)), gram


@program((2, 9, 50), vary={2: (1, 3), 9: (1, 31)})
def norms(weight, x):
    y = ops.layer_norm(x, weight(50), weight(50), begin_norm_axis=2)
    return ops.softmax(y), ops.log_softmax(x, 1)


@program((2, 6, 10), (2, 3, 10), vary={2: (1, 5), 10: (4, 19)})
def views(weight, x, y):
    joined = ops.concat((ops.exp(x), y, ops.flip(x, (2,))), 1)
    flat = ops.flatten(ops.transpose(joined, (2, 0, 1)), 1)
    stepped = ops.strided_slice(joined, (1,), (1,), (14,), (3,))
    return ops.relu(flat), stepped, ops.pad(y, (0, 1, 2, 2, 0, 3), 1.5), x, ops.tile(y, (1, 2, 2))


@program((3, 37, 150), vary={37: (1, 8, 21), 150: (3, 64, 9)})
def transposes(weight, x):
    pairs = ops.stack((x, ops.exp(x), x, x), 3)
    planes = ops.transpose(ops.reshape(x, (-1, 3)), (1, 0)), ops.transpose(pairs, (3, 0, 1, 2))
    return ops.relu(ops.transpose(x, (0, 2, 1))), ops.transpose(x, (2, 1, 0)), pairs, *planes


@program((2, 13, 35), vary={2: (1, 1, 3), 13: (1, 4, 29)})
def linears(weight, x):
    hidden = ops.relu(linear(weight, x, 57))
    return ops.add(linear(weight, hidden, 35), x), linear(weight, hidden, 1), linear(weight, x, 5)


@program((7, 300), vary={7: (1, 50)})
def wide_linear(weight, x):
    return ops.matmul(x, weight(1003, 300), transpose_y=True), ops.matmul(
        weight(9, 300), x, False, True
    )


@program((130, 20), (130, 140), vary={20: (1, 33)})
def weight_gradient(weight, x, gradient):
    return ops.matmul(x, gradient, transpose_x=True)


@program((3, 19, 11), (3, 11, 21), (11,), vary={19: (1, 7), 11: (1, 70), 21: (1, 48)})
def products(weight, x, y, vector):
    both = ops.matmul(y, x, transpose_x=True, transpose_y=True)
    return ops.matmul(x, y), both, ops.matmul(x, vector), ops.matmul(vector, y)


@program((2, 9, 48), (2, 1, 1, 9), vary={2: (1, 3), 9: (1, 37)})
def attention(weight, x, mask):
    q, k, v = (
        ops.transpose(ops.reshape(linear(weight, x, 48), (*x.shape[:2], 4, 12)), (0, 2, 1, 3))
        for _ in range(3)
    )
    scores = ops.softmax(ops.add(ops.scale(ops.matmul(q, k, transpose_y=True), 0.02), mask))
    heads = ops.transpose(ops.matmul(scores, v), (0, 2, 1, 3))
    return linear(weight, ops.reshape(heads, x.shape), 48)


@program((2, 3, 13, 17), vary=IMAGES)
def stem(weight, x):
    y = ops.pool2d(ops.relu(conv(weight, x, 20, 7, stride=2)), (3, 3), (2, 2), (1, 1))
    return ops.pool2d(y, (1, 1), pooling_type="avg", adaptive=True), y


@program((2, 24, 13, 17), vary=IMAGES)
def residual(weight, x):
    x = ops.relu(conv(weight, x, 44))
    y = ops.relu(ops.add(conv(weight, ops.relu(conv(weight, x, 44, 3)), 44, 3), x))
    return ops.add(conv(weight, y, 10, 3, stride=2), conv(weight, y, 10, stride=2))


@program((2, 12, 13, 17), vary=IMAGES)
def depthwise(weight, x):
    y = ops.relu6(conv(weight, conv(weight, x, 12, 3, groups=12), 30))
    y = ops.hardswish(conv(weight, y, 30, 5, stride=2, groups=30))
    gate = ops.sigmoid(conv(weight, ops.mean(y, (2, 3), keepdim=True), 30))
    return conv(weight, ops.multiply(y, gate), 60, 3, groups=30)


@program((2, 12, 13, 17), vary=IMAGES)
def grouped_and_dilated(weight, x):
    y = conv(weight, conv(weight, x, 96, 3, groups=3, dilation=2), 64, 3, groups=2)
    return conv(weight, y, 2, 3), ops.conv2d_transpose(y, weight(64, 6, 3, 3), (2, 2), (1, 1))


@program((2, 20, 13, 17), vary=IMAGES)
def shuffles(weight, x):
    x = conv(weight, x, 36)
    for _ in range(2):
        kept, changed = ops.split_with_num(x, 2, 1)
        x = ops.channel_shuffle(ops.concat((kept, ops.relu(conv(weight, changed, 18))), 1), 2)
    return ops.pixel_shuffle(x, 2), ops.group_norm(x, weight(36), weight(36), groups=4)


@program((2, 8, 13, 17), vary={2: (1, 3)})
def dense_head(weight, x):
    for _ in range(2):
        x = ops.concat((x, conv(weight, ops.relu(x), 6, 3)), 1)
    pooled = ops.pool2d(x, (3, 3), (2, 2), (1, 1), pooling_type="avg")
    return linear(weight, ops.flatten(pooled, 1), 10), ops.bilinear_interp(x, out_h=20, out_w=9)


def _recurrent(weight, x, states, mode, gates):
    matrices = [weight(gates * 12, width) for _ in range(2) for width in (10, 12)]
    biases = [weight(gates * 12) for _ in range(4)]
    return ops.rnn(
        x, states, (*matrices, *biases), is_bidirec=True, hidden_size=12, mode=mode, is_test=True
    )


@program((6, 3, 10), (2, 3, 12), vary={6: (1, 9), 3: (1, 8)})
def recurrent(weight, x, state):
    gru = _recurrent(weight, x, (state,), "GRU", 3)
    return *gru, *_recurrent(weight, x, (state, state), "LSTM", 4), ops.cumsum(x, 0)
