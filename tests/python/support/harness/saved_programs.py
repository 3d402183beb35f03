"""Reading back the models that we save, with Paddle's loader, and running them with no GPU."""

import copy
import itertools
import json

import ml_dtypes
import numpy as np
import paddle
from paddle import pir
from paddle.base import core

from cases.kernel_contracts import CONTRACTS
from paddlefx.lowering.paddle.pir_ops import load_ops


def numpy_type(dtype):
    return np.dtype(str(dtype).removeprefix("paddle."))


def _slice(input, starts, ends, axes, decrease_axis, **_):
    for axis, start, end in zip(axes, starts, ends, strict=True):
        input = input.take(range(input.shape[axis])[start:end], axis)
    return input.squeeze(tuple(decrease_axis))


def _expand(x, shape):
    return np.broadcast_to(x, np.ravel(shape))


# The plain ops that stand before a fused kernel, in NumPy because a CPU lacks them in float16.
_ADAPTERS = {
    "full": lambda shape, value, dtype, **_: np.full(shape, value, numpy_type(dtype)),
    "full_int_array": lambda value, **_: np.array(value, np.int64),
    "full_with_tensor": lambda value, shape, dtype: _expand(value.astype(numpy_type(dtype)), shape),
    "arange": lambda start, end, step, **_: np.arange(start.item(), end.item(), step.item()),
    "shape64": lambda input: np.array(input.shape, np.int64),
    "slice": _slice,
    "stack": lambda x, axis: np.stack(x, axis),
    "reshape": lambda x, shape: x.reshape(np.ravel(shape)),
    "expand": _expand,
    "cast": lambda x, dtype: x.astype(numpy_type(dtype)),
    "assign": lambda x: x.copy(),
    "embedding": lambda x, weight, **_: weight[x],
    "add": lambda x, y: x + y,
    "multiply": lambda x, y: x * y,
    "maximum": lambda x, y: np.maximum(x, y),
}


class SavedModel:
    def __init__(self, prefix):
        self.prefix = prefix
        self.program = pir.Program()
        core.deserialize_pir_program(f"{prefix}.json", self.program)
        self.ops = self.program.global_block().ops
        self.fused = [op for op in self.ops if _name(op) in CONTRACTS]
        self.kernels = [_name(op) for op in self.fused]

    def weights(self):
        names = [op.attrs()["parameter_name"] for op in self.ops if _name(op) == "parameter"]
        tensors = {name: core.DenseTensor() for name in sorted(names)}
        for tensor in tensors.values():
            tensor.set(np.zeros(1), paddle.CPUPlace())
        if tensors:
            path, place = f"{self.prefix}.pdiparams", paddle.CPUPlace()
            core.load_combine_func(path, list(tensors), list(tensors.values()), False, place)
        arrays = {name: np.array(tensor) for name, tensor in tensors.items()}
        return {
            n: a.view(ml_dtypes.bfloat16) if a.dtype == np.uint16 else a for n, a in arrays.items()
        }

    def run_on_contracts(self, arrays):
        """The results, with a NumPy model in the place of each fused kernel."""
        feeds, weights, fetched = iter(arrays), self.weights(), []
        before = {name: weight.copy() for name, weight in weights.items()}
        values = paddle.autograd.backward_utils.ValueDict()
        for op in self.ops:
            operands = [values[v] if v.initialized() else None for v in op.operands_source()]
            if _name(op) == "data":
                results = [next(feeds)]
            elif _name(op) == "parameter":
                results = [weights[op.attrs()["parameter_name"]]]
            elif _name(op) in ("combine", "fetch"):
                results = [operands]
                fetched += operands if _name(op) == "fetch" else []
            else:
                results = _run(op, operands)
            for value, result in zip(op.results(), results, strict=True):
                values[value] = result
        assert all(np.array_equal(weights[name], before[name]) for name in weights)
        return fetched

    def run_in_paddle_inference(self, arrays, lods=(), gpu=False):
        config = paddle.inference.Config(f"{self.prefix}.json", f"{self.prefix}.pdiparams")
        config.disable_glog_info()
        config.disable_onednn()
        if gpu:
            config.enable_use_gpu(256, 0)
        predictor = paddle.inference.create_predictor(config)
        for name, array, lod in itertools.zip_longest(predictor.get_input_names(), arrays, lods):
            predictor.get_input_handle(name).copy_from_cpu(array)
            if lod:
                predictor.get_input_handle(name).set_lod(lod)
        predictor.run()
        return [predictor.get_output_handle(n).copy_to_cpu() for n in predictor.get_output_names()]

    def described_ops(self):
        """The ops as the file holds them."""
        with open(f"{self.prefix}.json") as file:
            return json.load(file)["program"]["regions"][0]["blocks"][0]["ops"]


def _name(op):
    return op.name().partition(".")[2]


def attributes_of(op):
    return {name: op.attrs()[name] for name in op.get_attr_names() if name in op.attrs()}


def _run(op, operands):
    arguments = dict(zip(op.get_input_names(), operands, strict=True)) | attributes_of(op)
    if _name(op) in _ADAPTERS:
        return [
            np.asarray(_ADAPTERS[_name(op)](**arguments)).astype(numpy_type(op.result(0).dtype))
        ]
    results = CONTRACTS[_name(op)](**arguments)
    return [
        results[name].astype(numpy_type(value.dtype)) if name in results else None
        for name, value in zip(op.get_output_names(), op.results(), strict=True)
    ]


_PASS_NUMBERS = itertools.count()


def rebuilt_by_paddle(model, op, lists):
    """A program that ends in `op`, built anew by Paddle so that its own inference types it.

    A CPU build will not build a GPU op on request, but it does for a rewrite rule. `lists`
    gives further operands, each a list of one tensor, by name and shape.
    """
    names, results = op.get_input_names(), op.get_output_names()
    ops = model.described_ops()
    described = ops[model.ops.index(op)]
    numbers = {name: each["%"] for name, each in zip(names, described["I"], strict=True)}
    for name, shape in lists.items():
        numbers[name] = _prepend_list(ops, shape)
    present = [name for name in names if numbers[name]]
    described["I"] = [{"%": numbers[name]} for name in present]  # a rule cannot match an absent one
    program = load_ops(ops)

    context = pir.DrrPatternContext()
    source = context.SourcePattern()
    source.Op(op.name())(
        [source.Tensor(name) for name in present], [source.Tensor(f"r.{n}") for n in results]
    )
    once = iter([True])
    source.AddConstraint(lambda match: next(once, False))
    result = source.ResultPattern()
    operands = [result.Tensor(n) if n in present else result.InputNoneTensor() for n in names]
    attributes = {name: _attribute(result, value) for name, value in attributes_of(op).items()}
    result.Op(op.name(), attributes)(operands, [result.Tensor(f"r.{n}") for n in results])
    manager = pir.PassManager(4)
    manager.register_pass(f"rebuild{next(_PASS_NUMBERS)}", context)
    manager.run(program)
    assert next(once, None) is None, "the rule did not match"
    return program


def _prepend_list(ops, shape):
    data = copy.deepcopy(next(op for op in ops if op["#"] == "1.data"))
    (member,) = data["O"]
    member["%"], member["TT"]["D"][1] = 10**6 + len(ops), shape
    combined = {"%": member["%"] + 1, "TT": {"#": "0.t_vec", "D": [member["TT"]]}}
    combine = {"#": "0.combine", "A": [], "I": [{"%": member["%"]}], "O": [combined], "OA": []}
    ops[:0] = data, combine
    return combined["%"]


def _attribute(pattern, value):
    if isinstance(value, list):
        is_float = value and isinstance(value[0], float)
        return pattern.VectorFloat32Attr(value) if is_float else pattern.VectorInt32Attr(value)
    makers = {bool: "BoolAttr", int: "Int32Attr", float: "Float32Attr", str: "StrAttr"}
    return getattr(pattern, makers[type(value)])(value)
