"""Runs a function eagerly and compiled, and compares all that a caller could observe."""

import itertools

import numpy as np
import paddle

import paddlefx

TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 3e-2}


def rand(*shape, dtype="float32", grad=False):
    values = np.random.default_rng(sum(shape) + len(dtype)).uniform(-3, 3, shape)
    tensor = paddle.to_tensor(np.abs(values) if dtype == "uint8" else values).astype(dtype)
    tensor.stop_gradient = not grad
    return tensor


def function(source, names):
    """A function of `names` from statements joined by semicolons. The last is its result."""
    *statements, result = (part.strip() for part in source.split(";"))
    namespace = {"paddle": paddle, "F": paddle.nn.functional, "np": np, "T": paddle.to_tensor}
    exec(f"def f({', '.join(names)}): {'; '.join([*statements, f'return {result}'])}", namespace)
    return namespace["f"]


def _array(tensor):
    return (tensor.astype("float32") if tensor.dtype == paddle.bfloat16 else tensor).numpy()


def _describe(value):
    if isinstance(value, paddle.Tensor):
        flags = str(value.dtype).removeprefix("paddle."), list(value.shape), value.stop_gradient
        return "tensor", flags, _array(value.detach())
    if isinstance(value, np.ndarray | np.generic):
        return type(value), (value.dtype.name, value.shape), np.asarray(value)
    if isinstance(value, float):
        return float, ("float32",), np.asarray(value)
    return type(value), (value,), None


def _flatten(value):
    if isinstance(value, list | tuple):
        return [type(value).__name__, *itertools.chain.from_iterable(map(_flatten, value))]
    return [value]


def _sharing(tensors):
    """For each pair, whether they are one object, and whether they share memory."""
    filled = [tensor for tensor in tensors if tensor._is_initialized() and tensor.size]
    return [(a is b, a._is_shared_buffer_with(b)) for a, b in itertools.combinations(filled, 2)]


def _gradients(results, inputs):
    losses = [
        (result * paddle.arange(1, result.size + 1, dtype=result.dtype).reshape(result.shape)).sum()
        for result in results
        if not result.stop_gradient and result.dtype in (paddle.float32, paddle.float64)
    ]
    if losses:
        sum(losses).backward()
    gradients = [given.grad for given in inputs if given.is_leaf and not given.stop_gradient]
    return [None if gradient is None else gradient.detach() for gradient in gradients]


def observe(fn, inputs):
    paddle.seed(7)
    try:
        results = _flatten(fn(*inputs))
    except Exception as error:
        if type(error).__module__.startswith("paddlefx") and not isinstance(error, ValueError):
            raise
        raised = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        return [_describe(value) for value in (raised, *inputs)], None
    tensors = [value for value in results if isinstance(value, paddle.Tensor)]
    given = [value for value in inputs if isinstance(value, paddle.Tensor)]
    seen = [_describe(value) for value in (*results, *inputs, paddle.rand([2]))]
    sharing = _sharing(tensors + given)
    return seen + [_describe(gradient) for gradient in _gradients(tensors, given)], sharing


def assert_alike(got, expected):
    for at, (seen, wanted) in enumerate(zip(got[0], expected[0], strict=True)):
        assert seen[:2] == wanted[:2], f"item {at} is {seen[:2]}, but {wanted[:2]} in eager"
        (_, flags, ours), theirs = seen, wanted[2]
        if ours is not None and (tolerance := TOLERANCES.get(flags[0])):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 10)
        elif ours is not None:
            np.testing.assert_allclose(ours, theirs, rtol=1e-5 * np.iscomplexobj(ours))
    assert got[1] == expected[1], "the results share memory in another way"


def assert_same_as_eager(fn, *calls, whole=True, backend="reference"):
    """Each of `calls` makes the inputs for one call. Returns how often `fn` was traced."""
    compiled = paddlefx.compile(fn, backend=backend, full_graph=whole)
    before = paddlefx.stats().traces
    for make_inputs in calls:
        assert_alike(observe(compiled, make_inputs()), observe(fn, make_inputs()))
    return paddlefx.stats().traces - before
