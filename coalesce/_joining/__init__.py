"""Concatenation and its labels."""
