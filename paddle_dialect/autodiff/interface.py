"""Differentiation as two passes, with the marks by which the text says what each value is."""

from paddlefx.paddle_dialect.autodiff.flow import is_differentiable, whole
from paddlefx.paddle_dialect.autodiff.reverse import PullbackSignature, differentiate, prepare
from paddlefx.paddle_dialect.autodiff.split import Splitter
from paddlefx.paddle_dialect.ir.graph import Graph
from paddlefx.paddle_dialect.ir.tensor import Tensor
from paddlefx.paddle_dialect.ops.structural import parameter
from paddlefx.paddle_dialect.support.errors import PaddlefxError


def autodiff(graph: Graph) -> int:
    """Add the gradient of each input and parameter that is not marked, and return their number."""
    if "gradients" in graph.marks.function:
        raise PaddlefxError(f"@{graph.name} is differentiated already")
    wanted = _wanted(graph)
    prepare(graph, wanted)
    outputs = graph.outputs
    stage = whole(graph, wanted, list(filter(is_differentiable, outputs)))
    if not stage.inputs:
        raise PaddlefxError(f"no output of @{graph.name} depends on anything that wants a gradient")
    (pullback,) = differentiate(graph, [stage])
    seeded = [position for position, output in enumerate(outputs) if output in stage.outputs]
    for seed, position in zip(pullback.seeds, seeded, strict=True):
        graph.input_names[seed] = graph.block.args[seed].name_hint = f"grad_out{position}"
        graph.marks.inputs[seed] = {"gradient_of": position}
    graph.marks.function.pop("returns", None)
    graph.marks.function["gradients"] = tuple(wanted[tensor] for tensor in stage.inputs)
    return len(stage.inputs)


def _wanted(graph: Graph) -> dict[Tensor, str]:
    named = {
        given: name or f"in{position}"
        for position, (name, given) in enumerate(zip(graph.input_names, graph.inputs, strict=True))
        if isinstance(given, Tensor)
    }
    first: dict[str, Tensor] = {}
    for node in graph.nodes():
        if (
            node.op is parameter
            and (seen := first.setdefault(node["name"], node.result)) is not node.result
        ):
            graph.replace(node.result, seen)
    named |= {tensor: name for name, tensor in first.items() if name not in graph.updates}
    stopped = graph.marks.function.get("stop_gradient", ())
    if not isinstance(stopped, tuple):
        raise PaddlefxError("paddle.stop_gradient must be a list of names")
    for name in stopped:
        if name not in (*named.values(), *first):
            raise PaddlefxError(f"paddle.stop_gradient names {name!r}: no input or parameter")
    return {t: name for t, name in named.items() if is_differentiable(t) and name not in stopped}


def split_forward_backward(joint: Graph) -> list[Graph]:
    """The forward and the backward function of one that `autodiff` made."""
    gradients = joint.marks.function.get("gradients")
    seeds = sorted(index for index, marks in joint.marks.inputs.items() if "gradient_of" in marks)
    inputs, outputs = len(joint.inputs), len(joint.outputs)
    if not (
        isinstance(gradients, tuple)
        and 0 < len(gradients) < outputs
        and seeds
        and seeds == list(range(inputs - len(seeds), inputs))
    ):
        raise PaddlefxError(f"@{joint.name} has no backward pass: run --autodiff first")
    count = outputs - len(gradients)
    pullback = PullbackSignature(range(seeds[0], inputs), range(count, outputs))
    forward, (backward,) = Splitter(joint, [pullback]).split()
    names = [f"out{position}" for position in range(count)]
    names += [f"saved{position}" for position in range(len(forward.outputs) - count)]
    forward.marks.function["outputs"] = tuple(names)
    backward.graph.marks.function["outputs"] = tuple(f"grad_{name}" for name in gradients)
    return [forward, backward.graph]
