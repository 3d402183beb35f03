"""The models of the GPU kernels, registered as CPU kernels so that Paddle's executor calls them.

Paddle then picks the kernel, infers the results' shapes and hands over the operands, as on a GPU.
"""

import ctypes
import json
import math
import subprocess
from pathlib import Path

import numpy as np
import paddle

from cases.kernel_contracts import CONTRACTS, read
from paddlefx.lowering.paddle.pir_ops import schema_of
from paddlefx.paddle_dialect import DType
from paddlefx.paddle_dialect.ops.fused.declaration import FUSIONS

_Handler = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)
_VECTOR_BYTES = 16


def build(folder):
    """Compile the library against the installed Paddle's headers, and load it."""
    root, path = Path(paddle.__file__).parent, folder / "stand_in_kernels.so"
    options = "-std=c++17", "-w", "-shared", "-fPIC", f"-I{root}/include", "-o", path
    libraries = f"-L{root}/libs", f"-Wl,-rpath,{root}/libs", "-lphi_core", "-lcommon"
    subprocess.run(["g++", Path(__file__).with_suffix(".cc"), *options, *libraries], check=True)
    library = ctypes.CDLL(str(path))
    library.add_kernel.restype = ctypes.c_bool
    library.allocate.argtypes = ctypes.c_void_p, ctypes.c_char_p
    library.allocate.restype = ctypes.c_void_p
    return library


class StandIns:
    """While entered, each GPU kernel is there for a CPU, unless Paddle has one of its own."""

    def __init__(self, library):
        self._library, self._handlers, self._errors = library, {}, []
        self.calls = []
        """The name and dtype of each kernel that the executor called."""

    def __enter__(self):
        for kernel in (fusion.kernel for fusion in FUSIONS.values()):
            schema = schema_of(kernel.name) if kernel.gpu else None
            for dtype in kernel.gpu:
                key = kernel.name.removesuffix("_").encode(), dtype.value.encode()
                handler = self._handler(kernel.name, dtype)
                counts = len(schema.operands), len(schema.results)
                if self._library.add_kernel(*key, *counts, handler):
                    self._handlers[key] = handler
        return self

    def __exit__(self, *_):
        for key in self._handlers:
            self._library.remove_kernel(*key)
        if self._errors:
            raise self._errors[0]

    def _handler(self, name, dtype):
        def handle(call):
            self.calls.append((name, dtype))
            try:
                self._run(name, dtype, **json.loads(call))
            except Exception as error:  # it cannot pass through C++
                self._errors.append(error)
                return False
            return True

        return _Handler(handle)

    def _run(self, name, dtype, operands, attributes, results):
        schema = schema_of(name)
        arguments = dict(zip(schema.attributes, attributes, strict=True))
        for operand, tensors in zip(schema.operands, operands, strict=True):
            arrays = [_operand(tensor) for tensor in tensors if tensor]
            is_list = operand in _lists_of(name)
            arguments[operand] = None if not arrays else arrays if is_list else arrays[0]
        first = arguments.get("embs") or arguments[schema.operands[0]]
        read(first[0] if isinstance(first, list) else first, np.empty(0, dtype.numpy))
        for result, array in CONTRACTS[name](**arguments).items():
            (tensor,) = results[schema.results.index(result)]
            assert tuple(tensor["shape"]) == array.shape, f"Paddle infers another {result}"
            address = self._library.allocate(tensor["handle"], array.dtype.name.encode())
            _view(address, array.shape, array.dtype)[...] = array


def _lists_of(name):
    """The operands that are lists, which the op's declaration names alike."""
    (op,) = [op for op, fusion in FUSIONS.items() if fusion.kernel.name == name]
    return {operand for operand, kind in op.annotations.items() if "tuple" in str(kind)}


def _operand(tensor):
    assert tensor["address"] % _VECTOR_BYTES == 0, "a GPU would fault on this misaligned operand"
    return _view(tensor["address"], tensor["shape"], DType(tensor["dtype"]).numpy)


def _view(address, shape, dtype):
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)
