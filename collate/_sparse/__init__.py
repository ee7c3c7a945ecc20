"""Batches of sparse coordinates and their values."""

# Released pickles of these functions name this module.
from collate._sparse.collation import sparse_collate_fn, sparse_uncollate

__all__ = ["sparse_collate_fn", "sparse_uncollate"]
