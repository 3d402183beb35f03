"""What C code means in a trace: Python's, the standard library's and Paddle's."""
