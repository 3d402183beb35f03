"""The public functions that take a Paddle model."""
