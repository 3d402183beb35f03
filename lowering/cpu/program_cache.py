"""Programs kept between processes, so that a graph seen before needs no fusing or tiling either.

A program is written as JSON: a list of objects, each of which refers only to earlier ones.
"""

import base64
import dataclasses
import functools
import hashlib
import json
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from paddlefx import lowering, paddle_dialect
from paddlefx.lowering import disk_cache
from paddlefx.lowering.cpu.launches import Launch
from paddlefx.lowering.linalg.lowered import Lowered
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.ir.weights import Live
from paddlefx.paddle_dialect.sizes.environment import SizeEnv
from paddlefx.paddle_dialect.sizes.expressions import FUNCTIONS, Apply, Expr, Symbol, product

T = TypeVar("T")


def cached(lowered: Lowered, options: object, build: Callable[[], T]) -> T:
    """The `repr` of `options` must tell apart all that is built from one graph."""
    live = {name for name in lowered.weights if isinstance(lowered.weights[name], Live)}
    settings = os.environ.get("PADDLEFX_WINOGRAD"), options, [x in live for x in lowered.parameters]
    key = hashlib.sha256(
        _compiler_digest() + repr(settings).encode() + lowered.fingerprint
    ).digest()
    if (stored := disk_cache.read(key)) is not None:
        return cast(T, _Decoder(lowered).decode(json.loads(zlib.decompress(stored))))
    guards = [symbol.env.guards for symbol in lowered.symbols[:1]]
    program = build()
    # A guard that building added would be missing where the program is read back.
    if guards == [symbol.env.guards for symbol in lowered.symbols[:1]]:
        rows = _Encoder(lowered).encode(program)
        disk_cache.write(key, zlib.compress(json.dumps(rows).encode(), level=1))
    return program


@functools.cache
def _compiler_digest() -> bytes:
    """Of all the code that lies between a graph and its program."""
    folders = [Path(path).parent for path in (lowering.__file__, paddle_dialect.__file__)]
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def _name(definition: Any) -> str:
    return f"{definition.__module__}:{definition.__qualname__}"


class _Encoder:
    def __init__(self, lowered: Lowered) -> None:
        self._lowered = lowered
        self._rows: list[list[Any]] = []
        self._positions: dict[object, tuple[int, object]] = {}

    def encode(self, program: object) -> list[list[Any]]:
        self._refer(program)
        return self._rows

    def _refer(self, value: Any) -> Any:
        """A number stands for itself, and anything else becomes `[its position]`."""
        if value is None or isinstance(value, int | float):
            return value
        key = value if isinstance(value, str) else id(value)
        if key not in self._positions:
            self._rows.append(self._row(value))
            self._positions[key] = len(self._rows) - 1, value
        return [self._positions[key][0]]

    def _row(self, value: Any) -> list[Any]:
        def row(kind: str, detail: object, *parts: object) -> list[Any]:
            return [kind, detail, *map(self._refer, parts)]

        match value:
            case str():
                return row("text", value)
            case tuple() | list():
                return row("tuple", None, *value)
            case dict():
                return row("dict", None, *value.items())
            case DType():
                return row("dtype", value.value)
            case np.ndarray():
                data = base64.b64encode(value.tobytes()).decode()
                return row("array", data, DType.of_numpy(value.dtype), value.shape)
            case Symbol():
                symbols = self._lowered.symbols
                return row("symbol", symbols.index(value) if value in symbols else None)
            case Apply():
                return row("apply", value.function, value.left, value.right)
            case Expr():
                return row("sum", None, *((c, *atoms) for atoms, c in value.terms.items()))
            case functools.partial() if value.func == self._lowered.weights.array:
                return row("parameter", None, *value.args)
            case functools.partial():
                return row("partial", _name(value.func), *value.args)
            case Launch():  # its operands are in the program's words
                value = dataclasses.replace(value, operands=())
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return row("record", _name(type(value)), *fields)


class _Decoder:
    def __init__(self, lowered: Lowered) -> None:
        self._lowered = lowered
        self._loop_counters = SizeEnv()

    def decode(self, rows: list[list[Any]]) -> object:
        made: list[Any] = []
        for kind, detail, *parts in rows:
            values = [made[part[0]] if isinstance(part, list) else part for part in parts]
            made.append(self._make(kind, detail, values))
        return made[-1]

    def _make(self, kind: str, detail: Any, parts: list[Any]) -> object:
        match kind:
            case "text":
                return detail
            case "tuple":
                return tuple(parts)
            case "dict":
                return dict(parts)
            case "dtype":
                return DType(detail)
            case "array":
                return np.frombuffer(bytearray(base64.b64decode(detail)), parts[0].numpy).reshape(
                    parts[1]
                )
            case "symbol":
                return (
                    self._loop_counters.dimension()
                    if detail is None
                    else self._lowered.symbols[detail]
                )
            case "apply":
                return FUNCTIONS[detail](*parts)
            case "sum":
                return sum(map(product, parts))
            case "parameter":
                return functools.partial(self._lowered.weights.array, *parts)
        module, name = detail.split(":")
        definition = getattr(sys.modules[module], name)
        if kind == "partial":
            return functools.partial(definition, *parts)
        names = (field.name for field in dataclasses.fields(definition))
        return definition(**dict(zip(names, parts, strict=True)))
