"""The paddle dialect."""
