"""Batching, padding and sampling of graphs."""
