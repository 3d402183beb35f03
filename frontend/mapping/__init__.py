"""From a call of one of Paddle's kernels to ops of the dialect, for the tracer and the importer.

An op has the name and the signature of its kernel, so only the exceptions are written down, in
`adapters`.
"""

from paddlefx.frontend.mapping.binding import KERNELS, PLACE, KernelBinding, emit
from paddlefx.frontend.mapping.elements import Reader, elements, read_numbers

__all__ = [
    "KERNELS",
    "PLACE",
    "KernelBinding",
    "Reader",
    "elements",
    "emit",
    "read_numbers",
]
