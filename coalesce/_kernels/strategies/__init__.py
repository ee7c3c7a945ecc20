"""The ways to merge, one in each file."""
