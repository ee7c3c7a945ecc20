"""Batches of sparse coordinates and their values."""
