"""Looks rows up among the distinct rows of a grouping."""

import torch
from torch import Tensor

from coalesce._backends import Finder, choose_backend, load_backend
from coalesce._torch.arrays import to_ordered
from coalesce._torch.operators import define_operator


def make_finder(distinct: Tensor, backend: str) -> Finder:
    """Return a function that gives the number of each integer row among `distinct`, or -1."""
    if not len(distinct):
        return lambda queries: queries.new_full(queries.shape[:1], -1, dtype=torch.int64)
    find = load_backend(choose_backend(backend, distinct.device)).finder(to_ordered(distinct))
    if find is None:
        raise ValueError("Groups.coords must ascend, with no row repeated")
    is_unsigned = distinct.dtype == torch.uint64

    def find_any_dtype(queries: Tensor) -> Tensor:
        if (queries.dtype == torch.uint64) == is_unsigned:
            return find(to_ordered(queries))
        # With its top bit set, a number is beyond the other dtype, though the bits may match.
        bits = queries.long()
        found = find(to_ordered(bits.to(torch.uint64)) if is_unsigned else bits)
        return found.masked_fill_((bits < 0).any(1), -1)

    return find_any_dtype


define_operator(
    "find(Tensor distinct, Tensor queries, str backend) -> Tensor",
    lambda distinct, queries, backend: make_finder(distinct, backend)(queries),
    lambda _distinct, queries, _backend: queries.new_empty(queries.shape[0], dtype=torch.int64),
)
