"""Ways into the paddle dialect."""
