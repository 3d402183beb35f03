"""Brings a kernel's arguments, in whatever form Paddle accepts them, to the op of that name."""

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

from paddlefx.frontend.mapping.adapters import ADAPTER_TRAITS, ADAPTERS, Results
from paddlefx.frontend.mapping.elements import Reader, elements, read_numbers
from paddlefx.frontend.mapping.promotion import PROMOTING, promote
from paddlefx.paddle_dialect import Tensor
from paddlefx.paddle_dialect.ir.arguments import Arguments, Mismatch, converter, mentions_tensor
from paddlefx.paddle_dialect.ir.definition import OPS, Op
from paddlefx.paddle_dialect.ir.traits import Trait
from paddlefx.paddle_dialect.ops.structural import PLACE
from paddlefx.paddle_dialect.support.caching import cached_property
from paddlefx.paddle_dialect.support.errors import InvalidOp, require

Fitter = Callable[[Any, Reader], object]


class KernelBinding:
    """Emits a kernel's ops and returns its leading results.

    Raises InvalidOp where the dialect does not model the call, which Paddle may still accept.
    """

    def __init__(self, name: str, function: Callable[..., Results]) -> None:
        self.name = name
        self._function = function
        self._declaration = function.body if isinstance(function, Op) else function

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self._declaration)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.signature.parameters)

    @cached_property
    def _fitters(self) -> dict[str, Fitter]:
        annotations = typing.get_type_hints(self._declaration)
        return {name: _fitter(annotations[name]) for name in self.parameters}

    def __call__(self, *args: object, read: Reader = elements, **kwargs: object) -> Results:
        return self._function(**self.bind(*args, read=read, **kwargs))

    def bind(self, *args: object, read: Reader = elements, **kwargs: object) -> Arguments:
        """Every argument by name, in the form that the op takes."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidOp(f"{self.name}: {error}") from None
        given = bound.arguments
        for name, value in given.items():
            try:
                given[name] = self._fitters[name](value, read)
            except Mismatch:
                raise InvalidOp(f"{self.name}: '{name}' cannot be {value!r}") from None
        bound.apply_defaults()
        return bound.arguments


def _fitter(annotation: object) -> Fitter:
    """Paddle takes a tensor for a number, a number for a list of one, and None for no list."""
    convert = converter(annotation)
    members = typing.get_args(annotation)
    takes_number = int in members or float in members
    if mentions_tensor(annotation) and not takes_number:
        return lambda value, read: convert(value)
    if typing.get_origin(annotation) is tuple:
        return lambda value, read: convert(_as_tuple(read_numbers(value, read)))
    if annotation is bool:
        return lambda value, read: convert(bool(value) if value in (None, 0, 1) else value)
    return lambda value, read: convert(read_numbers([value], read)[0])


def _as_tuple(value: object) -> tuple[object, ...]:
    return () if value is None else value if isinstance(value, tuple) else (value,)


_FUNCTIONS = {name: op for name, op in OPS.items() if not op.declares_types} | ADAPTERS
KERNELS = {name: KernelBinding(name, function) for name, function in _FUNCTIONS.items()}


def traits_of(kernel: str) -> frozenset[Trait]:
    return OPS[kernel].traits if kernel in OPS else ADAPTER_TRAITS.get(kernel, frozenset())


def emit(kernel: str, arguments: Sequence[object], read: Reader = elements) -> Results:
    """Emit `paddle._C_ops.<kernel>(*arguments)`, with the casts that Paddle makes."""
    require(kernel in KERNELS, f"the dialect has no op {kernel}")
    given = [argument for argument in arguments if argument != PLACE]
    match given:
        case [Tensor() as x, Tensor() as y] if PROMOTING & traits_of(kernel):
            given = list(promote(OPS[kernel], x, y))
    return KERNELS[kernel](*given, read=read)
