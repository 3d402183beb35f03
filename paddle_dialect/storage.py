"""Modules on disk: `model.mlir`, with `model.safetensors` beside it.

Both files carry a checksum of the weights. Saving stages the new weights, replaces the text,
and only then moves the weights into place; if it is cut short, `load` finds the staged ones.
"""

import codecs
import os
import re
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from paddlefx.paddle_dialect.errors import Origin, PaddlefxError
from paddlefx.paddle_dialect.module import Module
from paddlefx.paddle_dialect.parsing import parse
from paddlefx.paddle_dialect.printing import print_graphs
from paddlefx.paddle_dialect.weights import Array, Stored, Weights

_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def weights_path(path: Path) -> Path:
    return path.with_suffix(".safetensors")


def _staged(path: Path) -> Path:
    return path.with_suffix(".safetensors.new")


@contextmanager
def _reporting(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, safetensors.SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise PaddlefxError(f"cannot {action} this file: {cause}", Origin(str(path))) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once it is written in full."""
    target = path.resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    with _reporting("write", path):
        try:
            yield scratch
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with _reporting("write", path):
            path.write_text(text, "utf-8")
        return
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8")


def decode(data: bytes, file: str) -> str:
    """Text as editors save it: UTF-8 or UTF-16, with any line ending."""
    try:
        text = data.decode("utf-16" if data.startswith(_BYTE_ORDER_MARKS) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        column = error.start - data.rfind(b"\n", 0, error.start)
        raise PaddlefxError(
            "this is not UTF-8 or UTF-16 text", Origin(file, line, column)
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    with _reporting("read", path):
        return decode(path.read_bytes(), str(path))


def save(module: Module, path: Path, locations: bool = True) -> None:
    arrays = {name: np.asarray(w.array(), order="C") for name, w in module.weights.items()}
    if not arrays or (path.exists() and not path.is_file()):
        return write_text(path, module.text(locations))
    if path.suffix == ".safetensors":
        raise PaddlefxError("that ending is the weights'; use .mlir", Origin(str(path)))
    checksum = _checksum(arrays)
    text = print_graphs(module.graphs, locations, weights=checksum)
    with replacing(path) as text_scratch:
        text_scratch.write_text(text, "utf-8")
        with replacing(_staged(path)) as scratch:
            safetensors.numpy.save_file(arrays, scratch, {"checksum": checksum})
            scratch.chmod(text_scratch.stat().st_mode)  # safetensors makes its files private
    with _reporting("write", weights_path(path)):
        _staged(path).replace(weights_path(path))


def load(path: Path) -> Module:
    text = read_text(path)
    return parse(text, str(path), load_weights(path, text))


def load_weights(path: Path, text: str) -> Weights:
    """The weights beside the .mlir file at `path`, which holds `text`; none if there are none."""
    found = re.search(r'\bpaddle\.weights = "(\w+)"', text)
    expected = found[1] if found else None
    file = weights_path(path)
    if expected and _staged(path).is_file() and _recorded_checksum(_staged(path)) == expected:
        file = _staged(path)
    if not file.is_file() or "paddle.parameter" not in text:
        return Weights()
    recorded = _recorded_checksum(file)
    if expected and recorded and recorded != expected:
        raise PaddlefxError(f"these weights were not saved with {path.name}", Origin(str(file)))
    with _reporting("read", file), safetensors.safe_open(file, "numpy") as opened:
        names = opened.keys()
        if any(opened.get_slice(name).get_dtype() == "BF16" for name in names):
            import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
        arrays = {name: opened.get_tensor(name) for name in names}
    if recorded and recorded != _checksum(arrays):
        raise PaddlefxError("these weights are damaged: the checksum differs", Origin(str(file)))
    return Weights((name, Stored(array)) for name, array in arrays.items())


def _recorded_checksum(file: Path) -> str | None:
    with _reporting("read", file), safetensors.safe_open(file, "numpy") as opened:
        checksum: str | None = (opened.metadata() or {}).get("checksum")
        return checksum


def _checksum(arrays: Mapping[str, Array]) -> str:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
