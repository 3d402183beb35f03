"""DLPack's C structures, read from the capsules of others and written into our own."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

CUDA = 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> _DLTensor:
    return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


class Described(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype_name: str
    strides: tuple[int, ...] | None
    """In elements. None stands for row-major."""


def describe(capsule: object) -> Described:
    """The capsule is not consumed: the memory stays valid for as long as it lives."""
    tensor = _tensor_in(capsule)
    kind = _KINDS.get(tensor.kind, f"kind{tensor.kind}_")
    name = kind if kind == "bool" else f"{kind}{tensor.bits}"
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    return Described(tensor.data + tensor.byte_offset, shape, name, strides)


class _Exported:
    def __init__(self, owner: object, address: int, shape: Sequence[int], itemsize: int) -> None:
        self.owner = owner
        bits = np.dtype("complex128" if itemsize == 16 else f"u{itemsize}").str
        self.__array_interface__ = {
            "data": (address, False),
            "shape": tuple(shape),
            "typestr": bits,
        }


def capsule_for(
    owner: object, address: int, shape: Sequence[int], dtype: np.dtype[Any], device_index: int
) -> object:
    """A capsule of row-major memory on a GPU, which keeps `owner` alive.

    NumPy makes it and frees it, without touching the memory. A deleter in Python could run while
    the interpreter exits.
    """
    capsule = np.asarray(_Exported(owner, address, shape, dtype.itemsize)).__dlpack__()
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_index = CUDA, device_index
    tensor.kind = next(code for code, kind in _KINDS.items() if dtype.name.startswith(kind))
    return capsule
