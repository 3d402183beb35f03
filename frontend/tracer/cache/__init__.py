"""One generated function for each traced segment, and the loop that chains them."""
