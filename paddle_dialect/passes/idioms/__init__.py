"""The many ways in which people write the same thing, each recognised in one place."""
