"""Writing LLVM IR as ordinary Python, and turning it into machine code."""
