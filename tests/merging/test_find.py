import dataclasses
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from modes import compile_fresh
from torch import func

from coalesce import group

KNOWN = torch.tensor([[7, 1], [3, 2], [7, 1], [-4, 0]])


def look_up(groups, queries):
    numbers = {tuple(row): number for number, row in enumerate(groups.coords.tolist())}
    return [numbers.get(tuple(row), -1) for row in queries.tolist()]


@given(data=st.data(), columns=st.sampled_from([1, 2, 5]))
def test_any_rows_match_a_dictionary(backend, device, data, columns):
    numbers = (
        st.integers(-3, 3)
        | st.integers(-(2**63), 2**63 - 1)
        | st.sampled_from([-(2**63), 2**63 - 1])
    )
    rows = st.lists(st.lists(numbers, min_size=columns, max_size=columns), max_size=30)
    known, others = (
        torch.tensor(data.draw(rows), dtype=torch.int64, device=device).view(-1, columns)
        for _ in "ab"
    )
    groups, queries = group(known, backend=backend), torch.cat([others, known, known ^ 1])
    assert groups.find(queries).tolist() == look_up(groups, queries)


@pytest.mark.parametrize("outlier", [0, 2**62])
def test_many_rows(backend, device, outlier):
    known, queries = torch.randint(
        -300, 300, (2, 150_000, 2), generator=torch.Generator().manual_seed(0)
    ).to(device)
    known[0, 0] = outlier
    groups = group(known, backend=backend)
    assert groups.find(queries.T.contiguous().T).tolist() == look_up(groups, queries)


@pytest.mark.parametrize(
    ("ours", "theirs"), list(product(["i1", "u1", "i8", "u8", ">u4"], repeat=2))
)
def test_numbers_compare_by_value_across_dtypes(backend, ours, theirs):
    bits = np.array([[0], [5], [127], [-1], [-128], [255], [261], [-(2**63)]])
    groups, queries = group(bits.astype(ours), backend=backend), bits.astype(theirs)
    found = groups.find(queries)
    assert (type(found), found.tolist()) == (np.ndarray, look_up(groups, queries))


def test_every_id_below_the_size_is_found(backend, device):
    groups = group(torch.tensor([2, 0], device=device), size=4, backend=backend)
    assert groups.find(torch.arange(-1, 5, device=device)).tolist() == [-1, 0, 1, 2, 3, -1]


def test_compiled_and_transformed(backend, device):
    known, queries = KNOWN.to(device), torch.tensor([[7, 1], [7, 2], [-4, 0]], device=device)

    def run(known, queries):
        return group(known, backend=backend).find(queries)

    def loss(weights):
        return (weights * run(known, queries)).sum()

    assert compile_fresh(run)(known, queries).tolist() == [2, -1, 0]
    assert func.grad(loss)(torch.ones(3, device=device)).tolist() == [2, -1, 0]


def test_edited_coordinates_are_searched_afresh(backend, device):
    groups, queries = group(KNOWN.to(device), backend=backend), KNOWN.to(device) + 100
    assert groups.find(queries).tolist() == [-1] * 4
    groups.coords.add_(100)
    assert groups.find(queries).tolist() == [2, 1, 2, 0]
    for rows in ([2, 1, 0], [0, 1, 1]):
        with pytest.raises(ValueError, match=r"Groups\.coords must ascend"):
            dataclasses.replace(groups, coords=groups.coords[rows]).find(queries)


@pytest.mark.parametrize(
    ("queries", "error", "message"),
    [
        (KNOWN.T, ValueError, r"\(N, 2\) to match the groups; got \(2, 4\)"),
        (KNOWN[0], ValueError, r"got \(2,\)"),
        (KNOWN.float(), TypeError, "integer dtype"),
        (KNOWN.tolist(), TypeError, "must be a tensor"),
        (KNOWN.to("meta"), ValueError, "on device meta"),
    ],
)
def test_bad_input(queries, error, message):
    with pytest.raises(error, match=message):
        group(KNOWN).find(queries)
