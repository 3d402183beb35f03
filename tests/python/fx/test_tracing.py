import copy
import functools
import math
import pickle
import threading
import traceback

import numpy as np
import paddle
import pytest
from paddle import matmul, nn
from paddle.nn import functional as F
from paddle.nn.functional import relu as renamed_relu

import paddlefx
from paddlefx import symbolic_trace


def assert_close(got, expected):
    for a, b in zip(paddle.utils.flatten(got), paddle.utils.flatten(expected), strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-5, atol=1e-6)


def targets(traced):
    return [node.target for node in traced.graph.nodes if node.op.startswith("call")]


def paddle_state():
    return [
        dict(vars(owner)) for owner in (paddle, F, paddle.Tensor, nn.Layer, paddle._C_ops, math)
    ]


class Block(nn.Layer):
    squash = staticmethod(paddle.tanh)

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1D(4)
        self.gain = self.create_parameter([4])
        self.steps = [paddle.sin, functools.partial(paddle.clip, min=-0.5)]

    def forward(self, x, *, act=1.0):
        x = self.norm(self.linear(x)) * self.gain * act
        for step in self.steps:
            x = step(x)
        return F.dropout(self.squash(x), 0.5, training=self.training)


def test_functions_however_they_were_imported():
    exp = paddle.exp

    def fn(x, y):
        from paddle import cos

        total = functools.reduce(paddle.add, [renamed_relu(x), exp(x), cos(x)])
        return paddle.linalg.norm(matmul(total, y)) / math.sqrt(len(x))

    traced, x, y = symbolic_trace(fn), paddle.randn([2, 3]), paddle.randn([3, 2])
    assert targets(traced)[:3] == [F.relu, paddle.exp, paddle.cos]
    assert matmul in targets(traced)
    assert_close(traced(x, y), fn(x, y))


def test_paddle_is_left_unpatched_also_after_an_error():
    before, scope = paddle_state(), dict(globals())
    symbolic_trace(Block())
    with pytest.raises(ZeroDivisionError):
        symbolic_trace(lambda x: renamed_relu(x) + len(x) + 1 / 0)
    assert paddle_state() == before
    assert globals() == scope


def test_other_threads_see_plain_paddle():
    seen = []

    def fn(x):
        thread = threading.Thread(target=lambda: seen.append(nn.Linear(2, 2)(paddle.ones([2]))))
        thread.start()
        thread.join()
        return x + 1

    assert len(symbolic_trace(fn).graph.nodes) == 3
    assert isinstance(seen[0], paddle.Tensor)


def test_a_branch_says_where_it_is():
    def fn(x):
        return x if x.sum() > 0 else -x

    line = fn.__code__.co_firstlineno + 1
    with pytest.raises(paddlefx.PaddlefxError, match=rf"tracing.py:{line}: .*paddlefx.compile"):
        symbolic_trace(fn)


def test_concrete_and_keyword_arguments():
    def fn(x, flag, scale=2.0, *, shift):
        return (x * scale if flag else -x) + shift

    traced, x = symbolic_trace(fn, concrete_args={"flag": True}), paddle.randn([3])
    assert_close(traced(x, True, shift=1.0), x * 2 + 1)
    assert_close(traced(shift=x, scale=3.0, x=x), x * 4)
    with pytest.raises(paddlefx.PaddlefxError, match="traced with flag=True"):
        traced(x, False, shift=1.0)


def test_made_and_captured_tensors_are_not_frozen():
    offset = paddle.ones([3])

    def fn(x):
        total = paddle.zeros([3])
        total.add_(offset * 2 - x)
        total[0] = 5.0
        return total, paddle.rand([3])

    traced, x = symbolic_trace(fn), paddle.randn([3])
    first = traced(x)
    offset.add_(offset)
    second = traced(x)
    assert_close(second[0], fn(x)[0])
    assert first[1].tolist() != second[1].tolist()


def test_unpacking_slices_and_containers():
    def fn(x):
        rows, columns = x.shape
        left, right = paddle.split(x, 2, axis=1)
        scaled = left * 2 if isinstance(left, paddle.Tensor) else left
        return {
            "a": (-2) ** scaled.round()[..., ::-1],
            "b": [right.reshape([columns // 2, rows])[None, 1:]],
        }

    x = paddle.randn([3, 4])
    assert_close(symbolic_trace(fn)(x), fn(x))


def test_a_star_on_a_value_of_known_length():
    def fn(x):
        first, *rest = paddle.split(x, 3, axis=1)
        *_, last = x.split(num_or_sections=[1, 2, -1], axis=1)
        joined = paddle.concat([*rest, first, last, *x.chunk(2, axis=1)], 1)
        return joined.reshape([*x.shape[:1], -1, *x.shape[-2:]]) + paddle.ones([*x.shape[2:4]])

    x = paddle.randn([3, 6, 2, 1])
    assert_close(symbolic_trace(fn)(x), fn(x))


def _lengthened(x):
    parts = x.split(2)
    parts.append(x)
    return parts


@pytest.mark.parametrize(
    "items",
    [
        lambda x: x.shape,
        lambda x: x.shape[1:],
        lambda x: x.shape[:-1],
        lambda x: x[:2],
        _lengthened,
    ],
)
def test_a_star_on_a_value_of_unknown_length(items):
    with pytest.raises(TypeError, match=r"test_tracing\.py:\d+: .* its length is unknown"):
        symbolic_trace(lambda x: [*items(x)])


def test_it_trains_like_the_original():
    model, x = Block(), paddle.randn([8, 4])
    twin = copy.deepcopy(model)
    twin.eval()
    traced = symbolic_trace(twin)
    traced.train()
    for layer in (model, traced):
        paddle.seed(0)
        layer(x).sum().backward()
    assert list(traced.state_dict()) == list(model.state_dict())
    assert_close([twin.gain.grad, twin.norm._mean], [model.gain.grad, model.norm._mean])


def test_no_grad_is_kept():
    def fn(x):
        with paddle.no_grad():
            frozen = x * 2
        return frozen * x

    x = paddle.ones([2])
    x.stop_gradient = False
    symbolic_trace(symbolic_trace(fn))(x).sum().backward()
    assert x.grad.tolist() == [2.0, 2.0]


def test_a_branch_on_the_mode_is_never_wrong():
    class Moody(nn.Layer):
        def forward(self, x):
            return x * 2 if self.training else x

    traced = symbolic_trace(Moody())
    assert traced(paddle.ones([])).item() == 2
    traced.eval()
    with pytest.raises(paddlefx.PaddlefxError, match="taken in train mode"):
        traced(paddle.ones([]))


def test_leaves_and_wrapped_functions():
    @paddlefx.wrap
    def whole(x):
        return x if x.sum() > 0 else -x

    class Shallow(paddlefx.Tracer):
        def is_leaf_layer(self, layer, path):
            return isinstance(layer, Block)

    model = nn.Sequential(Block(), nn.ReLU())
    assert targets(Shallow().trace(model)) == ["0", F.relu]
    assert targets(symbolic_trace(lambda x: whole(x))) == [whole]


def test_it_copies_saves_and_traces_again(tmp_path):
    model, x = nn.Sequential(Block(), nn.Linear(4, 2)), paddle.randn([3, 4])
    model.eval()
    traced = symbolic_trace(model)
    paddle.jit.save(
        copy.deepcopy(traced), str(tmp_path / "m"), [paddle.static.InputSpec([None, 4])]
    )
    others = copy.deepcopy(traced), symbolic_trace(traced), paddle.jit.load(str(tmp_path / "m"))
    for other in others:
        assert_close(other(x), model(x))
    assert symbolic_trace(traced).src.count("\n") == traced.src.count("\n")


def test_it_pickles():
    traced, x = symbolic_trace(lambda x: F.relu(x)[1:] + 1), paddle.randn([3])
    assert_close(pickle.loads(pickle.dumps(traced))(x), traced(x))


def test_generated_code_shows_in_tracebacks():
    with pytest.raises(ValueError) as caught:
        symbolic_trace(lambda x, y: x @ y)(paddle.ones([2, 3]), paddle.ones([2, 3]))
    assert "matmul = x @ y" in "".join(traceback.format_exception(caught.value))


def test_names_stay_text():
    model = nn.Sequential(("a'); 1 / 0 #", nn.ReLU()), ("graph", nn.Tanh()), ("class", nn.ReLU()))
    x = paddle.randn([3])
    assert_close(symbolic_trace(model)(x), model(x))


@pytest.mark.parametrize("name", ["resnet18", "shufflenet_v2_x0_25", "mobilenet_v3_small"])
def test_vision_models_in_training_mode(name):
    model, x = getattr(paddle.vision.models, name)(), paddle.randn([2, 3, 32, 32])
    traced = symbolic_trace(model)
    paddle.seed(0)
    expected = model(x)
    paddle.seed(0)
    assert_close(traced(x), expected)


@pytest.mark.parametrize("name", ["v1.5", "\N{LATIN SMALL LIGATURE FI}"], ids=ascii)
def test_a_layer_whose_name_is_no_identifier(name):
    inner = paddle.nn.Sequential((name, paddle.nn.Linear(1, 1)), ("fi", paddle.nn.Linear(1, 1)))
    model, x = paddle.nn.Sequential(("v1", paddle.nn.Tanh()), (name, inner)), paddle.ones([1])
    traced = paddlefx.symbolic_trace(model)
    assert traced(x).item() == paddlefx.Interpreter(traced).run(x).item() == model(x).item()
    assert list(traced.state_dict()) == list(model.state_dict())
