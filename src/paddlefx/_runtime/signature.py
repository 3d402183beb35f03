"""What a program takes, and the check of a call's arguments against that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from paddlefx._runtime.open_axes import Assumptions
from paddlefx._runtime.structure import CONTAINERS, named_leaves, ordered_leaves
from paddlefx.lowering.backend import Memory, Value
from paddlefx.paddle_dialect import DType, Graph, Size, Tensor
from paddlefx.paddle_dialect.support.errors import InvalidOp


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output of a program."""

    name: str
    shape: tuple[int | None, ...]
    """None for a size that is open."""

    dtype: np.dtype[Any]


def spec_of(name: str, value: Tensor | Size) -> TensorSpec:
    like = value if isinstance(value, Tensor) else Tensor((), DType.INT64)
    shape = tuple(size if isinstance(size, int) else None for size in like.shape)
    return TensorSpec(name, shape, like.dtype.numpy)


class ProgramSignature:
    def __init__(self, graph: Graph) -> None:
        self._names, self._inputs = graph.input_names, graph.inputs
        self._labels = [name or str(index) for index, name in enumerate(self._names)]
        self._assumptions = Assumptions(graph)
        self.updated = [state for state in graph.updates if isinstance(state, int)]
        """The positions of the inputs that a call writes to."""

    def in_order(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        """One value for each input, out of arguments that may be containers or keywords."""
        names, positional = self._names, list[Any]()
        for argument in arguments:
            if isinstance(argument, CONTAINERS):
                positional += ordered_leaves(argument, names[len(positional) :])
            else:
                positional.append(argument)
        if len(positional) == len(names) and not keywords:
            return positional
        named = dict(leaf for name, value in keywords.items() for leaf in named_leaves(value, name))
        rest = names[len(positional) :]
        if len(positional) > len(names) or sorted(named) != sorted(rest):
            takes = ", ".join(map("{}: {}".format, self._labels, self._inputs))
            got = ", ".join([f"{len(positional)} by position", *map(repr, named)])
            raise TypeError(f"the program takes {len(names)} inputs ({takes}), and got {got}")
        return positional + [named[name] for name in rest]

    def check(self, given: Sequence[object], values: Sequence[Value], memory: Memory) -> None:
        """`values` are the `given` arguments, as tensors of the memory."""
        for label, expected, value in zip(self._labels, self._inputs, values, strict=True):
            if (found := _mismatch(value, expected, memory)) is not None:
                wanted = expected.type if isinstance(expected, Tensor) else "an integer"
                raise InvalidOp(f"input {label} must be {wanted}, not {found}")
        for index in self.updated:
            if isinstance(array := given[index], np.ndarray) and not array.flags.writeable:
                label = self._labels[index]
                raise InvalidOp(f"input {label} is read-only, but the program updates it")
        self._assumptions.check(values)

    def open_shapes(self, values: Sequence[Value]) -> str:
        return ", ".join(
            f"{label} of shape {list(value.shape)}"
            for label, expected, value in zip(self._labels, self._inputs, values, strict=True)
            if isinstance(expected, Tensor) and not expected.is_static
        )


def _mismatch(value: Any, expected: Tensor | Size, memory: Memory) -> str | None:
    """What the value is, if it is not what is expected."""
    if not isinstance(expected, Tensor) or not memory.holds(value):
        fits = isinstance(value, int) and not isinstance(expected, Tensor)
        return None if fits else f"a {type(value).__name__}"
    shape, dtype = value.shape, memory.dtype_name(value)
    if dtype == expected.dtype.value and len(shape) == expected.ndim:
        pairs = zip(expected.shape, shape, strict=True)
        if all(size == actual for size, actual in pairs if isinstance(size, int)):
            return None
    return f"{dtype} of shape {list(shape)}"
