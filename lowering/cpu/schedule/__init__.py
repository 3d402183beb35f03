"""The loop passes that only a CPU wants."""
