"""Merging in pieces, on disk or on a cluster."""
