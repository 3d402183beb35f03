"""What the pattern language promises, whatever the rule."""

import pytest

from fuzz.random_graphs import Sample, assert_keeps_results, labels
from paddlefx._runtime.pipelines import optimize
from paddlefx.paddle_dialect import ops
from paddlefx.paddle_dialect.patterns import language, op, require, rule, v
from paddlefx.paddle_dialect.support.errors import PaddlefxError


def run(build, *passes, seed=0):
    sample = Sample(build, seed)
    return sample.graph, assert_keeps_results(sample, passes)


@rule(v.x * op.sigmoid(v.x))
def silu(x):
    return ops.silu(x)


def test_a_rule_of_ones_own_runs_as_a_pass():
    graph, statistics = run(lambda s: ops.sigmoid(x := s.input(3)) * x, silu)
    assert (labels(graph), statistics.fused) == (["silu"], {"silu": 1})


def test_a_variable_that_recurs_must_hold_one_value():
    _, statistics = run(lambda s: ops.sigmoid(s.input(3)) * s.input(3), silu)
    assert not statistics.fused


def test_a_refusal_takes_back_what_the_rule_emitted():
    @rule(op.relu(op.exp(v.x)))
    def hasty(x):
        ops.tanh(ops.reshape(x, (x.shape[0], 1)))
        require(False, "second thoughts")

    graph, statistics = run(lambda s: ops.relu(ops.exp(s.input(s.free()))), hasty, seed=1)
    assert [operation.name for operation in graph.block.ops] == [
        "paddle.exp",
        "paddle.relu",
        "func.return",
    ]
    assert [refusal.reason for refusal in statistics.refusals] == ["second thoughts"]


def test_a_result_of_another_type_is_refused():
    @rule(op.relu(op.exp(v.x)))
    def wrong(x):
        return ops.unsqueeze(x, (0,))

    _, statistics = run(lambda s: ops.relu(ops.exp(s.input(3))), wrong)
    assert "tensor<1x3xf64>" in statistics.refusals[0].reason


def test_a_rule_cannot_add_a_guard():
    @rule(op.relu(op.exp(v.x)))
    def nosy(x):
        require(x.shape[0] < 100, "too long")
        return ops.exp(x)

    _, statistics = run(lambda s: ops.relu(ops.exp(s.input(s.free()))), nosy, seed=1)
    assert "need not hold for other inputs" in statistics.refusals[0].reason


def test_an_op_with_effects_is_never_fused_away():
    @rule(op.relu(op.dropout(v.x, ...)))
    def careless(x):
        return ops.relu(x)

    graph = Sample(lambda s: ops.relu(ops.dropout(s.input(3)))).graph
    statistics = optimize(graph, [careless])
    assert statistics.refusals[0].reason == "paddle.dropout has effects"


@pytest.mark.parametrize(
    "write",
    [lambda: op.matmul(v.x), lambda: op.relu(v.x, v.y), lambda: op.softmax(v.x, dim=1)],
    ids=["missing", "surplus", "misspelt"],
)
def test_a_pattern_must_fit_its_op(write):
    with pytest.raises(TypeError, match="a pattern for paddle"):
        write()


def test_an_unknown_pass_gets_a_suggestion():
    with pytest.raises(PaddlefxError, match="did you mean 'fc-fuse'"):
        optimize(Sample(lambda s: s.input(1)).graph, ["fc-fusion"])


@pytest.mark.parametrize("pipeline", ["cpu-pipeline", "gpu-pipeline"])
def test_matching_grows_in_step_with_the_graph(monkeypatch, pipeline):
    def steps(layers):
        def build(s):
            x, weight, bias = s.input(2, 3), s.weight(3, 3), s.weight(3)
            for _ in range(layers):
                x = ops.relu(x @ weight + bias)
            return x

        calls.clear()
        optimize(Sample(build).graph, [pipeline])
        return len(calls)

    calls, matches = [], language.OpPattern.matches
    monkeypatch.setattr(language.OpPattern, "matches", lambda *a: calls.append(1) or matches(*a))
    assert steps(80) <= 4.2 * steps(20)
