"""From a call of one of Paddle's kernels to ops of the dialect, for the tracer and the importer.

An op has the name and the signature of its kernel, so only the exceptions are written down, in
`adapters`.
"""

from paddlefx.frontend.mapping.binding import KERNELS, KernelBinding, emit, traits_of
from paddlefx.frontend.mapping.elements import Reader, elements, read_numbers

__all__ = ["KERNELS", "KernelBinding", "Reader", "elements", "emit", "read_numbers", "traits_of"]
