"""The host's memory and processors, which every back end may use. It needs only NumPy."""
