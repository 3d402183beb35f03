"""The loop-level form of a graph, and the passes that decide what is stored where."""
