"""What runs kernels: a small interpreter and a thread pool, both in native code, and memory."""
