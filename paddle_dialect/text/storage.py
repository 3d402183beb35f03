"""Modules on disk: `model.mlir`, with `model.safetensors` beside it.

Both files carry a checksum of the weights. Saving stages the new weights, replaces the text,
and only then moves the weights into place; if it is cut short, `load` finds the staged ones.
"""

import re
import shutil
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from paddlefx.paddle_dialect.ir.module import Module
from paddlefx.paddle_dialect.ir.weights import Array, Stored, Weights
from paddlefx.paddle_dialect.support import files
from paddlefx.paddle_dialect.support.errors import Origin, PaddlefxError
from paddlefx.paddle_dialect.text.parsing import parse
from paddlefx.paddle_dialect.text.printing import print_graphs

_STORED_DTYPES = {"BOOL", "U8", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64", "C64"}


def weights_path(path: Path) -> Path:
    """Only .mlir is dropped from the name, so that model.v1 and model.v2 share nothing."""
    return path.parent / f"{path.name.removesuffix('.mlir')}.safetensors"


def _staged(path: Path) -> Path:
    return weights_path(path).with_suffix(".safetensors.new")


def save(module: Module, path: Path, locations: bool = True) -> None:
    arrays = {name: np.asarray(w.array(), order="C") for name, w in module.weights.items()}
    if not arrays or (path.exists() and not path.is_file()):
        return files.write_text(path, module.text(locations))
    if path.suffix == ".safetensors":
        raise PaddlefxError("that ending is the weights'; use .mlir", Origin(str(path)))
    checksum = _checksum(arrays)
    text = print_graphs(module.graphs, locations, weights=checksum)
    files.require_moderate_size(len(text.encode()), str(path))
    _finish_earlier_save(path)
    with files.replacing(path) as text_scratch:
        text_scratch.write_text(text, "utf-8")
        with files.replacing(_staged(path)) as scratch:
            safetensors.numpy.save_file(arrays, scratch, {"checksum": checksum})
            scratch.chmod(text_scratch.stat().st_mode)  # safetensors makes its files private
    _unstage(path)


def _finish_earlier_save(path: Path) -> None:
    """If it was cut short, the staged weights may be the only ones that fit the text."""
    text = ""
    with suppress(PaddlefxError):
        text = files.read_text(path) if _staged(path).is_file() else ""
    if _weights_file(path, text) == _staged(path):
        _unstage(path)


def _unstage(path: Path) -> None:
    file = weights_path(path)
    with files.reporting("write", file):
        if file.is_file():
            shutil.copymode(file, _staged(path))
        _staged(path).replace(file)


def load(path: Path) -> Module:
    text = files.read_text(path)
    return parse(text, str(path), load_weights(path, text))


def load_weights(path: Path, text: str) -> Weights:
    """The weights beside the .mlir file at `path`, which holds `text`; none if there are none."""
    expected, file = _expected_checksum(text), _weights_file(path, text)
    if not file.is_file() or "paddle.parameter" not in text:
        return Weights()
    recorded = _recorded_checksum(file)
    if expected and recorded and recorded != expected:
        raise PaddlefxError(f"these weights were not saved with {path.name}", Origin(str(file)))
    with files.reporting("read", file), safetensors.safe_open(file, "numpy") as opened:
        names = opened.keys()
        dtypes = {opened.get_slice(name).get_dtype() for name in names}
        if unknown := sorted(dtypes - _STORED_DTYPES):
            raise PaddlefxError(f"Paddle has no dtype {unknown[0]}", Origin(str(file)))
        if "BF16" in dtypes:
            import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
        arrays = {name: opened.get_tensor(name) for name in names}
    if recorded and recorded != _checksum(arrays):
        raise PaddlefxError("these weights are damaged: the checksum differs", Origin(str(file)))
    return Weights((name, Stored(array)) for name, array in arrays.items())


def _weights_file(path: Path, text: str) -> Path:
    staged, expected = _staged(path), _expected_checksum(text)
    with suppress(PaddlefxError):
        if expected and staged.is_file() and _recorded_checksum(staged) == expected:
            return staged
    return weights_path(path)


def _expected_checksum(text: str) -> str | None:
    found = re.search(r'\bpaddle\.weights\s*=\s*"(\w+)"', text)
    return found[1] if found else None


def _recorded_checksum(file: Path) -> str | None:
    with files.reporting("read", file), safetensors.safe_open(file, "numpy") as opened:
        checksum: str | None = (opened.metadata() or {}).get("checksum")
        return checksum


def _checksum(arrays: Mapping[str, Array]) -> str:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
