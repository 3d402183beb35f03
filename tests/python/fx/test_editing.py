import copy
import operator

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn import functional as F

import paddlefx
from paddlefx import Graph, GraphLayer, PaddlefxError, replace_pattern, symbolic_trace
from paddlefx.compiler import CompilerBase, DummyCompiler


def assert_close(got, expected):
    np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=1e-4, atol=1e-4)


@pytest.fixture
def resnet():
    model = paddle.vision.models.resnet18()
    model.eval()
    return model


def test_an_edit_takes_effect_at_once():
    traced, x = symbolic_trace(lambda x, y: x + y), paddle.full([], 3.0)
    assert traced(x, x).item() == 6
    add = traced.graph.nodes[2]
    with traced.graph.inserting_after(add):
        product = traced.graph.call_function(paddle.multiply, add.args)
    add.replace_all_uses_with(product)
    traced.graph.erase_node(add)
    assert traced(x, x).item() == 9
    product.target = operator.sub
    assert traced(x, x).item() == 0


def test_lint_and_erase_name_the_fault():
    graph = symbolic_trace(lambda x: x.exp().sin()).graph
    _, exp, sin, _ = graph.nodes
    with pytest.raises(PaddlefxError, match=r"cannot erase exp: \[sin\]"):
        graph.erase_node(exp)
    sin.append(exp)
    with pytest.raises(PaddlefxError, match="sin uses exp, which comes after it"):
        graph.lint()


def test_dead_code_goes_and_writes_stay():
    def fn(x):
        x.exp().sin()
        x[0] = 1.0
        return x.scale_(2.0), None

    graph = symbolic_trace(fn).graph
    assert graph.eliminate_dead_code()
    assert [node.name for node in graph.nodes] == ["x", "setitem", "scale_", "output"]


def test_a_graph_built_by_hand(capsys):
    root, graph = nn.Sequential(nn.Linear(2, 2)), Graph()
    hidden = graph.call_module("0", (graph.placeholder("x"),))
    graph.output((paddlefx.Proxy(hidden) * paddlefx.Proxy(graph.get_param("0.weight"))).node)
    x = paddle.randn([2])
    assert_close(GraphLayer(root, graph)(x), root(x) * root[0].weight)
    graph.print_tabular()
    assert "call_module" in capsys.readouterr().out


def test_shapes_are_found_without_side_effects():
    model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1D(5))
    traced = symbolic_trace(model)
    paddlefx.propagate_shapes(traced, paddle.randn([4, 3]))
    assert [node.meta["shape"] for node in traced.graph.nodes] == [[4, 3]] + [[4, 5]] * 3
    assert model[1].training
    assert not model[1]._mean.numpy().any()


def test_interpreter_and_transformer():
    class Swap(paddlefx.Transformer):
        def call_function(self, target, args, kwargs):
            return (
                paddle.tanh(*args) * 2
                if target is F.relu
                else super().call_function(target, args, kwargs)
            )

    linear, x = nn.Linear(3, 3), paddle.randn([3])
    traced = symbolic_trace(lambda x: F.relu(linear(x) + linear.bias).sum())
    assert_close(paddlefx.Interpreter(traced).run(x), traced(x))
    assert_close(Swap(traced).transform()(x), ((linear(x) + linear.bias).tanh() * 2).sum())


def test_replace_pattern_spares_shared_values_and_other_constants():
    def fn(x, y):
        shared = x * y
        return F.relu(y * x) + F.relu(shared) + shared + F.relu(F.relu(x * 2) * y) + F.softmax(x, 0)

    def expected(x, y):
        return (y - x) + F.relu(x * y) + x * y + ((x - 2) - y) + F.softmax(x, 0)

    traced, x, y = symbolic_trace(fn), paddle.randn([3]), paddle.randn([3])
    assert len(replace_pattern(traced, lambda a, b: F.relu(a * b), lambda a, b: a - b)) == 3
    assert not replace_pattern(traced, lambda a: F.softmax(a, axis=1), lambda a: a)
    assert_close(traced(x, y), expected(x, y))
    assert len(replace_pattern(traced, lambda a: F.softmax(a, axis=0), lambda a: a)) == 1


def _written(y, x):
    y.add_(paddle.ones([1]))
    return y + x


@pytest.mark.parametrize("replacement", [lambda a: a, lambda a: a.reshape([2]).detach()])
@pytest.mark.parametrize(
    ("fn", "count"),
    [
        (lambda x: _written(x * 1, x), 0),
        (lambda x: _written((x * 1)[:1], x), 0),
        (lambda x: _written(x, x * 1), 0),
        (lambda x: _written(x, x[:1] * 1), 0),
        (lambda x: x * 1, 1),
        (lambda x: x.exp() * 1, 1),
        (lambda x: _written((x * 1).exp(), x), 1),
    ],
)
def test_replace_pattern_lets_no_write_reach_the_argument(fn, count, replacement):
    traced = symbolic_trace(fn)
    assert len(replace_pattern(traced, lambda a: a * 1, replacement)) == count
    ours, theirs = paddle.ones([2]), paddle.ones([2])
    assert_close(traced(ours).scale_(2.0), fn(theirs).scale_(2.0))
    assert_close(ours, theirs)


def test_replace_pattern_keeps_a_view_that_is_written_through():
    traced = symbolic_trace(lambda x: _written(x.flatten(), x))
    assert not replace_pattern(traced, lambda a: a.flatten(), lambda a: a.flatten() + 0)


def test_replace_pattern_with_two_results():
    traced, x = symbolic_trace(lambda x: x.sin() / x.cos()), paddle.rand([3]) + 1
    assert replace_pattern(traced, lambda a: (a.sin(), a.cos()), lambda a: (a * a, a))
    assert_close(traced(x), x)


def test_an_edited_resnet_compiles_as_one_graph(resnet):
    traced, x = symbolic_trace(resnet), paddle.randn([1, 3, 32, 32])
    for node in traced.graph.nodes:
        if node.op == "call_module" and node.target.endswith("relu"):
            node.op, node.target = "call_function", paddle.tanh
    runs = paddlefx.stats().graph_runs
    with paddle.no_grad():
        result = paddlefx.compile(traced, full_graph=True)(x)
        assert_close(result, traced(x))
        assert not np.allclose(result.numpy(), resnet(x).numpy(), atol=1e-2)
    assert paddlefx.stats().graph_runs == runs + 1


def test_features_and_nothing_beyond_them(resnet):
    x, seen = paddle.randn([1, 3, 32, 32]), []
    features = paddlefx.extract_features(resnet, {"layer1.0.conv2": "early", "layer2": "late"})
    resnet.layer2.register_forward_post_hook(lambda layer, inputs, output: seen.append(output))
    resnet(x)
    assert list(features(x)) == ["early", "late"]
    assert_close(features(x)["late"], seen[0])
    assert not [name for name in features.state_dict() if name.startswith(("layer3", "fc"))]
    with pytest.raises(PaddlefxError, match="did you mean 'layer2'"):
        paddlefx.extract_features(resnet, ["layer_2"])


def test_features_inside_a_transformer():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0), 3)
    x, mask = paddle.randn([1, 4, 8]), paddle.randn([4, 4])
    features = paddlefx.extract_features(encoder, ["layers.0"], {"cache": None})
    assert_close(features(x, mask)["layers.0"], encoder.layers[0](x, mask))


def test_a_callable_back_end_gets_resnet_whole(resnet):
    graphs, x = [], paddle.randn([1, 3, 32, 32])

    def backend(graph_layer, example_inputs):
        graphs.append(graph_layer)
        assert [tensor.shape for tensor in example_inputs] == [x.shape]
        return graph_layer

    assert_close(paddlefx.optimize(resnet, backend=backend)(x), resnet(x))
    (graph,) = graphs
    assert "layer4.1.conv2" in {node.meta.get("layer") for node in graph.graph.nodes}


def test_a_callable_back_end_trains_and_takes_new_shapes():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4))
    compiled = paddlefx.compile(
        lambda x: model(x).reshape([x.shape[0] * 2, 2]), DummyCompiler(full_graph=True)
    )
    for rows in (2, 3, 4):
        compiled(paddle.randn([rows, 3]) + 3).exp().sum().backward()
    assert model[0].weight.grad.numpy().any()
    assert model[1]._mean.numpy().any()


def test_compiler_base_may_fall_back():
    x = paddle.ones([2])
    with pytest.warns(RuntimeWarning, match="must define compile"):
        assert_close(
            paddlefx.optimize(lambda x: x * 3, backend=CompilerBase(allow_fallback=True))(x), x * 3
        )


def test_a_callable_back_end_keeps_weights_with_like_names_apart():
    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc, self.fc_0 = nn.Sequential(nn.Linear(4, 4)), nn.Linear(4, 4)
            self.graph = self.create_parameter([4])

        def forward(self, x):
            return self.fc_0(self.fc(x)) + self.graph

    model, x = Model(), paddle.randn([2, 4])
    assert_close(paddlefx.compile(model, DummyCompiler(full_graph=True))(x), model(x))


@pytest.mark.parametrize("error", [ValueError("mine"), KeyError("mine")], ids=repr)
@pytest.mark.parametrize("full_graph", [False, True])
def test_a_back_ends_own_exception_reaches_the_caller(error, full_graph):
    def fail(*_):
        raise error

    for backend in (fail, lambda *_: fail):
        with pytest.raises(type(error)) as raised:
            paddlefx.compile(lambda x: x + 1, backend, full_graph)(paddle.ones([2]))
        assert raised.value is error


def test_the_users_code_still_catches_a_graphs_own_error():
    def look_up(table, ids):
        try:
            return F.embedding(ids, table)
        except ValueError:
            return table

    table = paddle.randn([3, 2])
    assert paddlefx.compile(look_up, DummyCompiler())(table, paddle.to_tensor([7])) is table


def test_a_back_end_may_copy_its_graph():
    compiled = paddlefx.compile(
        lambda x: x + paddle.arange(2.0), lambda layer, _: copy.deepcopy(layer), full_graph=True
    )
    assert compiled(paddle.ones([2])).tolist() == [1, 2]
