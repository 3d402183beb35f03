"""Ways out of the paddle dialect."""
