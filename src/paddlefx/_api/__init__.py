"""The public functions that take a model."""
