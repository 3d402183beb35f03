"""What `replay` and `compile_graph` promise about tensors, gradients and random numbers."""

import weakref

import numpy as np
import paddle
import pytest

from cases.fused_cases import CASES, Example, assert_close
from paddlefx.lowering import paddle as kernels
from paddlefx.lowering.paddle.calls import Calls
from paddlefx.paddle_dialect import DType, Graph, Tensor, ops
from paddlefx.paddle_dialect.ir.weights import Derived, Live
from paddlefx.paddle_dialect.support.errors import Origin, PaddlefxError

F32 = DType.FLOAT32


@pytest.fixture(params=["replay", "compiled"])
def run(request):
    if request.param == "replay":
        return lambda graph, *inputs: kernels.replay(graph, inputs)
    return lambda graph, *inputs: kernels.compile_graph(graph)(*inputs)


def live(graph, tensor):
    return graph.add_parameter("p", Live(tensor), Tensor(tensor.shape, F32))


def test_replay_is_differentiated_into_the_users_own_parameters():
    layer, x = paddle.nn.Linear(4, 3), paddle.randn([5, 4])
    graph = Graph()
    with graph.building():
        given = graph.add_input([5, 4], F32)
        graph.set_outputs(
            [ops.fc(given, live(graph, layer.weight), live(graph, layer.bias), 1, "relu")]
        )
    (got,) = kernels.replay(graph, [x])
    expected = paddle.nn.functional.relu(layer(x))
    assert_close(paddle.grad(got, layer.parameters()), paddle.grad(expected, layer.parameters()))
    assert kernels.compile_graph(graph)(x)[0].stop_gradient


def test_results_are_contiguous_and_share_memory_with_nothing(run):
    parameter, x = paddle.ones([2, 3]), paddle.ones([2, 3])
    graph = Graph()
    with graph.building():
        given, weight = graph.add_input([2, 3], F32), live(graph, parameter)
        total = given + weight
        views = ops.reshape(given, (6,)), ops.transpose(weight, (1, 0)), ops.detach(given)
        graph.set_outputs([given, weight, total, total, *views, *ops.unbind(total, 0)])
    results = run(graph, x)
    for index, result in enumerate(results):
        assert result.is_contiguous()
        result.fill_(index + 10)
    assert [set(result.numpy().flat) for result in results] == [{10 + i} for i in range(9)]
    assert set(x.numpy().flat) == set(parameter.numpy().flat) == {1}


def test_a_constant_survives_a_write_to_the_result():
    example = Example(lambda e: ops.constant((1.0, 2.0), like=Tensor([2], F32)))
    compiled = kernels.compile_graph(example.graph)
    compiled()[0].zero_()
    assert compiled()[0].tolist() == [1, 2]


def test_state_comes_back_as_results_and_is_not_written(run):
    norm, x = paddle.nn.BatchNorm1D(3), paddle.randn([6, 3])
    graph = Graph()
    with graph.building():
        operands = (
            graph.add_input([6, 3], F32),
            live(graph, norm._mean),
            live(graph, norm._variance),
        )
        out, mean, _ = ops.batch_norm(*operands, is_test=False)
        (bumped,) = ops.generic("scale_", (operands[0], 2.0, 0.0, True), like=operands[:1])
        graph.set_outputs([out], {"p": mean, 0: bumped})
    before = x.numpy()
    results = run(graph, x)
    assert norm._mean.tolist() == [0, 0, 0] and np.array_equal(x.numpy(), before)
    assert_close(results, [norm(x), norm._mean, x * 2])


def test_random_ops_draw_what_eager_draws(run):
    def build(e):
        noise = "uniform", ((4, 6), F32, 0.0, 1.0, 0, "<place>"), True
        return ops.dropout(e.input(4, 6)), *ops.generic(*noise, like=(Tensor([4, 6], F32),))

    example = Example(build)
    paddle.seed(3)
    got = [*run(example.graph, *example.tensors()), paddle.rand([2])]
    paddle.seed(3)
    expected = (
        paddle.nn.functional.dropout(*example.tensors()),
        paddle.rand([4, 6]),
        paddle.rand([2]),
    )
    assert_close(got, expected, 0)


def test_sizes_come_from_shapes_integers_and_data(run):
    graph = Graph()
    rows, found = graph.sizes.dimension(), graph.sizes.dimension()
    with graph.building():
        x, extra = graph.add_input([rows], F32), graph.add_size_input(graph.sizes.integer())
        ops.generic("nonzero", (x,), like=(Tensor([found, 1], DType.INT64),))
        graph.set_outputs([ops.full((rows // 2,), found * 10 + extra, DType.INT64)])
    assert run(graph, paddle.to_tensor([1.0, 0, 2, 0, 3]), 4)[0].tolist() == [34, 34]


def test_an_intermediate_is_freed_after_its_last_use(run, monkeypatch):
    seen, alive, tanh = [], [], paddle._C_ops.tanh

    def watched(x):
        alive.append(sum(reference() is not None for reference in seen))
        seen.append(weakref.ref(result := tanh(x)))
        return result

    example = Example(lambda e: ops.tanh(ops.tanh(ops.tanh(ops.tanh(e.input(3))))))
    monkeypatch.setattr(Calls, "tanh", staticmethod(watched), raising=False)
    run(example.graph, *example.tensors())
    assert alive == [0, 1, 1, 1]


def test_derived_weights_are_made_again_on_request():
    parameter, graph = paddle.ones([2]), Graph()
    with graph.building():
        doubled = Derived(lambda arrays: arrays[0] * 2, (Live(parameter),))
        graph.set_outputs(
            [graph.add_parameter("d", doubled, Tensor([2], F32)) + live(graph, parameter)]
        )
    compiled = kernels.compile_graph(graph)
    assert compiled()[0].tolist() == [3, 3]
    parameter.set_value(np.full(2, 10, np.float32))
    compiled.reload_weights()
    assert compiled()[0].tolist() == [30, 30]


def test_an_id_out_of_range_raises_even_beside_a_padding_index(run):
    graph = Graph()
    with graph.building(Origin("model.py", 7)):
        ids = graph.add_input([1], DType.INT64)
        graph.set_outputs([ops.embedding(ids, ops.full((3, 2), 1.0), padding_idx=0)])
    with pytest.raises(ValueError, match=r"in embedding at model\.py:7"):
        run(graph, paddle.to_tensor([3]))


@pytest.mark.parametrize("kernel", ["no_such_kernel", "core.Scope", "__class__", "legacy.core"])
def test_a_generic_op_can_name_nothing_but_a_kernel(run, kernel):
    example = Example(lambda e: ops.generic(kernel, (), like=(Tensor([], F32),)))
    with pytest.raises(PaddlefxError, match="Paddle has no kernel"):
        run(example.graph)


def test_the_graph_is_left_as_it_was(run):
    example = Example(CASES["fused_attention"])
    text = str(example.graph)
    run(example.graph, *example.tensors())
    assert str(example.graph) == text
