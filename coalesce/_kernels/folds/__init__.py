"""Reduces the values of each group, once the rows are grouped."""
