"""Inputs for a graph: read from NumPy's files, or drawn at random."""

import errno
import warnings
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import TypeAlias, TypeVar

import numpy as np

from paddlefx.paddle_dialect import DType, Graph, Size, Tensor, ops
from paddlefx.paddle_dialect.ir.weights import Array
from paddlefx.paddle_dialect.sizes.expressions import Symbol, evaluate, symbols_of
from paddlefx.paddle_dialect.support import files
from paddlefx.paddle_dialect.support.errors import Origin, PaddlefxError

T = TypeVar("T")
Shape: TypeAlias = tuple[int, ...]
Labelled: TypeAlias = tuple[str | None, T]
"""Something for the input of that name or, with None, for the next one."""

_BATCH, _EXTENT = 2, 64
"""For a dimension that nothing fixes. Networks that halve an image five times accept 64."""
_SMALL_INTEGERS = 1, 4


def read_arrays(path: Path, name: str | None = None) -> list[Labelled[Array]]:
    """The arrays in a .npy or .npz file. Those that `np.savez` numbered have no name."""
    place = ""
    with files.reporting("read", path), path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # about how the header is spelt
                loaded = np.load(file, allow_pickle=False)
                if isinstance(loaded, np.ndarray):
                    return [(name, loaded)]
                arrays: list[Labelled[Array]] = []
                for key in loaded:
                    place = f", in {key!r}"
                    if not isinstance(array := loaded[key], np.ndarray):
                        raise ValueError("that is no array")
                    arrays.append((None if key.startswith("arr_") else key, array))
                return arrays
        except Exception as error:  # NumPy evaluates the header, which can fail in any way
            message = "this is not a .npy or .npz file of numbers" + place + _cause(error)
    raise PaddlefxError(message, Origin(str(path)))


def _cause(error: Exception) -> str:
    if isinstance(error, TypeError | LookupError | SyntaxError | TokenError):
        return ": its header is damaged"
    if not str(error) or getattr(error, "errno", None) == errno.EINVAL:  # a seek before the start
        return ": it is truncated or damaged"
    return "" if "pickle" in str(error) else f": {error}"


def prepare(
    graph: Graph,
    arrays: Sequence[Labelled[Array]] = (),
    shapes: Sequence[Labelled[Shape]] = (),
    seed: int = 0,
) -> list[Array | int]:
    """A value for each input: the given arrays if there are any, or else random ones."""
    if not arrays:
        return _draw(graph, _by_position(graph, shapes), np.random.default_rng(seed))
    given = _by_position(graph, arrays)
    if missing := [_label(graph, i) for i in range(len(graph.inputs)) if i not in given]:
        raise PaddlefxError(f"there is no array for the input {missing[0]}")
    _bind_sizes(graph, {index: array.shape for index, array in given.items()})
    return [_conformed(graph, index, given[index]) for index in range(len(given))]


def fits(graph: Graph, shapes: Sequence[Labelled[Shape]]) -> bool:
    try:
        _bind_sizes(graph, _by_position(graph, shapes))
    except PaddlefxError:
        return False
    return True


def _label(graph: Graph, index: int) -> str:
    return graph.input_names[index] or str(index)


def _type(given: Tensor | Size) -> Tensor:
    return given if isinstance(given, Tensor) else Tensor((), DType.INT64)


def _described(given: Tensor | Size) -> str:
    sizes = (str(size) if isinstance(size, int) else "?" for size in _type(given).shape)
    return f"{_type(given).dtype}[{', '.join(sizes)}]"


def _by_position(graph: Graph, labelled: Sequence[Labelled[T]]) -> dict[int, T]:
    takes = ", ".join(f"{_label(graph, i)}: {_described(t)}" for i, t in enumerate(graph.inputs))
    placed: dict[int, T] = {}
    for name, value in sorted(labelled, key=lambda pair: pair[0] is None):
        free = [i for i, each in enumerate(graph.input_names) if name in (each, None)]
        if not (free := [index for index in free if index not in placed]):
            what = "further input" if name in (None, *graph.input_names) else f"input {name!r}"
            raise PaddlefxError(f"the model has no {what}; it takes {takes or 'none'}")
        placed[free[0]] = value
    return placed


def _bind_sizes(graph: Graph, shapes: dict[int, Shape]) -> dict[Symbol, int]:
    """The sizes that these shapes fix. They must suit the graph, and one another."""
    bound: dict[Symbol, int] = {}
    for index, shape in sorted(shapes.items()):
        given, label = graph.inputs[index], _label(graph, index)
        pairs = list(zip(_type(given).shape, shape, strict=False))
        differs = any(isinstance(size, int) and size != actual for size, actual in pairs)
        if differs or len(shape) != _type(given).ndim:
            raise PaddlefxError(f"input {label} must be {_described(given)}, not {list(shape)}")
        for axis, (size, actual) in enumerate(pairs):
            if isinstance(size, Symbol):
                bound.setdefault(size, actual)
            if symbols_of(size) <= bound.keys() and (needed := evaluate(size, bound)) != actual:
                raise PaddlefxError(
                    f"axis {axis} of input {label} must be {needed} to suit the other sizes, "
                    f"not {actual}"
                )
    return bound


def _conformed(graph: Graph, index: int, array: Array) -> Array | int:
    given = graph.inputs[index]
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    if array.dtype != _type(given).dtype.numpy:
        wanted = _type(given).dtype
        raise PaddlefxError(f"input {_label(graph, index)} must be {wanted}, not {array.dtype}")
    return array if isinstance(given, Tensor) else int(array)


def _draw(graph: Graph, shapes: dict[int, Shape], random: np.random.Generator) -> list[Array | int]:
    bound = _bind_sizes(graph, shapes)
    values: list[Array | int] = []
    for given in graph.inputs:
        for axis, size in enumerate(given.shape if isinstance(given, Tensor) else [given]):
            for symbol in symbols_of(size):
                bound.setdefault(symbol, _open_size(graph, shapes, _type(given).ndim, axis))
        if isinstance(given, Tensor):
            values.append(_random(given, [evaluate(size, bound) for size in given.shape], random))
        else:
            values.append(evaluate(given, bound))
    return values


def _open_size(graph: Graph, shapes: dict[int, Shape], rank: int, axis: int) -> int:
    """A file does not say which sizes go together, so a mask follows the shape of its ids."""
    for index, shape in shapes.items():
        is_alike = len(shape) == rank or (len(shape) > 0 and axis == 0)
        if rank and is_alike and not isinstance(_type(graph.inputs[index]).shape[axis], int):
            return shape[axis]
    return _EXTENT if axis else _BATCH


def _random(given: Tensor, shape: list[int], random: np.random.Generator) -> Array:
    if given.dtype is DType.BOOL:
        return np.asarray(random.random(shape) < 0.5)
    if given.dtype is DType.UINT8:
        return np.asarray(random.integers(256, size=shape), np.uint8)
    if given.dtype.is_integer:
        rows = _table_sizes(given)
        low, high = (0, min(rows)) if rows else _SMALL_INTEGERS
        return np.asarray(random.integers(low, max(high, 1), shape), given.dtype.numpy)
    return np.asarray(random.standard_normal(shape), given.dtype.numpy)


def _table_sizes(ids: Tensor) -> list[int]:
    """The rows of each embedding that integers reach."""
    rows, reached = [], [ids]
    for tensor in reached:
        for user in tensor.users:
            if user.op is ops.embedding and isinstance(count := user["weight"].shape[0], int):
                rows.append(count)
            reached += [t for t in user.results if t.dtype.is_integer and t not in reached]
    return rows
