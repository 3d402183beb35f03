"""The FX toolkit: a model as a graph of Python calls and layers, to inspect, edit and draw."""
