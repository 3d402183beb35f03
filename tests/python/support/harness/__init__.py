"""Ways to run a case and compare what it gave."""
