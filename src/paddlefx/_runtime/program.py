"""A whole graph with its weights: what `export` and `load` return."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from paddlefx._paddle.executable import Executable, check_backend
from paddlefx._runtime.open_axes import Assumptions
from paddlefx._runtime.pipelines import Passes, resolve
from paddlefx._runtime.structure import assemble, named_leaves, ordered_leaves
from paddlefx.frontend import importer
from paddlefx.paddle_dialect import DType, Graph, Module, Size, Tensor
from paddlefx.paddle_dialect.ir.weights import Array, Live, Stored, Weights
from paddlefx.paddle_dialect.support.collector import collector_paused
from paddlefx.paddle_dialect.support.errors import InvalidOp, Origin, PaddlefxError
from paddlefx.paddle_dialect.text import storage
from paddlefx.paddle_dialect.text.parsing import parse


class Program:
    """Call it with tensors to get tensors, or with NumPy arrays to get arrays. `str` gives MLIR."""

    def __init__(self, module: Module, backend: str = "auto", passes: Passes | None = None) -> None:
        check_backend(backend)
        resolve(() if passes is None else passes)  # which refuses an unknown pass
        self._passes = None if passes is None else tuple(passes)
        self._module = module
        self._graph = module.main
        self._backend = backend
        with _eagerly():
            self._state = list(_own_state(self._graph))
        self._inputs = list(zip(self._graph.input_names, self._graph.inputs, strict=True))
        self._updated_inputs = [state for state in self._graph.updates if isinstance(state, int)]
        count = len(self._graph.outputs)
        default = 0 if count == 1 else ("tuple", *range(count))
        self._structure = self._graph.marks.function.get("returns", default)
        self._assumptions = Assumptions(self._graph)
        self._executables: dict[bool, Executable] = {}

    def __str__(self) -> str:
        return self._module.text()

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = {name: np.array(weight.array()) for name, weight in self._module.weights.items()}
        return _restored, (str(self), arrays, self._backend, self._passes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the MLIR to `path`, and the weights beside it with the ending .safetensors."""
        storage.save(self._module, Path(path))

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        if not paddle.in_dynamic_mode():
            with _eagerly():
                return self(*inputs, **named)
        given = self._in_order(inputs, named)
        values = [self._checked(index, value) for index, value in enumerate(given)]
        self._assumptions.check(values)
        try:
            outputs = self._executable(values)(*values)
        except InvalidOp as error:
            if shapes := self._open_shapes(values):  # the message has only symbols for these
                raise InvalidOp(f"{error.message} (given {shapes})", error.origin) from None
            raise
        for index in self._updated_inputs:
            if isinstance(given[index], np.ndarray):
                given[index][...] = array_of(values[index])
        has_arrays = any(isinstance(value, np.ndarray | np.generic) for value in given)
        if has_arrays and not any(isinstance(value, paddle.Tensor) for value in given):
            outputs = [array_of(output) for output in outputs]
        return assemble(self._structure, outputs)

    def _open_shapes(self, values: Sequence[Any]) -> str:
        return ", ".join(
            f"{name or index} of shape {list(values[index].shape)}"
            for index, (name, expected) in enumerate(self._inputs)
            if isinstance(expected, Tensor) and not expected.is_static
        )

    def _executable(self, values: Sequence[Any]) -> Executable:
        on_cpu = all(v.place.is_cpu_place() for v in values if isinstance(v, paddle.Tensor))
        if on_cpu not in self._executables:
            self._executables.setdefault(
                on_cpu, Executable(self._graph, self._backend, self._passes)
            )
        return self._executables[on_cpu]

    def _in_order(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        names, positional = self._graph.input_names, list[Any]()
        for argument in arguments:
            positional += ordered_leaves(argument, names[len(positional) :])
        named = dict(leaf for name, value in keywords.items() for leaf in named_leaves(value, name))
        rest = names[len(positional) :]
        if len(positional) > len(self._inputs) or sorted(named) != sorted(rest):
            takes = ", ".join(
                f"{name or index}: {t}" for index, (name, t) in enumerate(self._inputs)
            )
            got = ", ".join([f"{len(positional)} by position", *map(repr, named)])
            raise TypeError(
                f"the program takes {len(self._inputs)} inputs ({takes}), and got {got}"
            )
        return positional + [named[name] for name in rest]

    def _checked(self, index: int, value: Any) -> Any:
        name, expected = self._inputs[index]
        if isinstance(value, np.ndarray | np.generic) and isinstance(expected, Tensor):
            value = tensor_of(np.asarray(value))
        if (found := _mismatch(value, expected)) is not None:
            wanted = expected.type if isinstance(expected, Tensor) else "an integer"
            raise InvalidOp(f"input {name or index} must be {wanted}, not {found}")
        return value


def _eagerly() -> AbstractContextManager[object]:
    """Code that deploys a model has often called `paddle.enable_static`."""
    return nullcontext() if paddle.in_dynamic_mode() else paddle.base.dygraph.guard()


def _restored(text: str, arrays: dict[str, Array], backend: str, passes: Passes | None) -> Program:
    weights = Weights((name, Stored(array)) for name, array in arrays.items())
    return Program(parse(text, weights=weights), backend, passes)


def _mismatch(value: Any, expected: Tensor | Size) -> str | None:
    """What the value is, if it is not what is expected."""
    if not isinstance(expected, Tensor) or not isinstance(value, paddle.Tensor):
        fits = isinstance(value, int) and not isinstance(expected, Tensor)
        return None if fits else f"a {type(value).__name__}"
    shape = value.shape
    if value.dtype == getattr(paddle, expected.dtype.value) and len(shape) == expected.ndim:
        pairs = zip(expected.shape, shape, strict=True)
        if all(size == actual for size, actual in pairs if isinstance(size, int)):
            return None
    return f"{str(value.dtype).removeprefix('paddle.')} of shape {list(shape)}"


def _own_state(graph: Graph) -> Iterator[Any]:
    """Move the parameters that the graph updates into tensors, which the caller keeps alive."""
    for state in graph.updates:
        if isinstance(state, str) and state in graph.weights:
            tensor = tensor_of(graph.weights.array(state))
            graph.weights[state] = Live(tensor)
            yield tensor


def tensor_of(array: Array) -> Any:
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    # Paddle spells bfloat16 as NumPy's uint16.
    is_bfloat16 = DType.of_numpy(array.dtype) is DType.BFLOAT16
    return paddle.to_tensor(array.view(np.uint16) if is_bfloat16 else array)


def array_of(tensor: Any) -> Array:
    array: Array = tensor.numpy()
    return array.view(DType.BFLOAT16.numpy) if tensor.dtype == paddle.bfloat16 else array


def module_of(program: Program) -> Module:
    return program._module


def load(
    path: str | os.PathLike[str], backend: str = "auto", passes: Passes | None = None
) -> Program:
    """Open a .mlir file, or a model that Paddle saved: its program file, prefix or folder."""
    return Program(read_module(Path(path)), backend, passes)


@collector_paused()
def read_module(path: Path) -> Module:
    """A module that can run, because it has all its weights."""
    if importer.is_saved_model(path):
        return importer.import_model(path)
    module = storage.load(path)
    needed = (name for graph in module.graphs for name in graph.parameters)
    if missing := [name for name in needed if name not in module.main.weights]:
        file = storage.weights_path(path)
        cause = "lacks" if file.exists() else "does not exist, and should hold"
        raise PaddlefxError(f"{file.name} {cause} the parameter {missing[0]!r}", Origin(str(path)))
    return module
