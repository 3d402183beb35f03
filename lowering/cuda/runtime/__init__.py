"""What runs kernels: the driver or the interpreter, the arena, CUDA graphs and device arrays."""
