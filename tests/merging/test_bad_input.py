import dataclasses
import pickle

import numpy as np
import pytest
import torch

from coalesce import Groups, coalesce, coalesce_edges, group, to_undirected, voxelize

COORDS = torch.tensor([[7], [3], [7], [1]])
VALUES = torch.ones(4)
POINTS = torch.ones(4, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: coalesce(COORDS.float()), TypeError, "coords must have an integer.*voxelize"),
        (lambda: group(COORDS.bool()), TypeError, "coords must have an integer dtype"),
        (lambda: coalesce([[1]]), TypeError, "coords must be a tensor or a NumPy array; got list"),
        (lambda: coalesce(COORDS[:, 0]), ValueError, r"\(N, D\).*got \(4,\)"),
        (lambda: coalesce(COORDS[:, :0]), ValueError, "D >= 1"),
        (lambda: coalesce(COORDS.to_sparse()), TypeError, "coalesce_sparse"),
        (lambda: coalesce(COORDS, VALUES[:3]), ValueError, r"values has shape \(3,\).*4 rows"),
        (lambda: coalesce(COORDS, {"w": VALUES[0]}), ValueError, r"values\['w'\] has shape \(\)"),
        (lambda: coalesce(COORDS, [1, 2, 3, 4]), TypeError, r"values\[0\] must be a tensor"),
        (lambda: coalesce(COORDS, np.ma.ones(4)), TypeError, "plain NumPy array"),
        (lambda: coalesce_edges(COORDS.T, torch.ones(5)), ValueError, "4 rows, one per edge"),
        (lambda: coalesce(COORDS, VALUES.to("meta")), ValueError, "values is on device meta"),
        (lambda: coalesce(COORDS.to("meta"), backend="numba"), ValueError, "runs on the CPU"),
        (lambda: coalesce(COORDS, backend="cuda"), ValueError, "backend must be one of"),
        (lambda: coalesce(COORDS[:0], reduce="add"), ValueError, "reduce must be one of.*'add'"),
        (lambda: coalesce(COORDS, VALUES, reduce={"w": "sum"}), TypeError, "reduce is a dict"),
        (lambda: coalesce(COORDS, {"w": VALUES}, reduce={"x": "sum"}), ValueError, "'x'.*'w'"),
        (lambda: coalesce(COORDS, VALUES, reduce="mode"), TypeError, "integer labels"),
        (lambda: coalesce(COORDS, VALUES * 1j, reduce="max"), TypeError, "real numbers"),
        (lambda: coalesce(COORDS, np.array(list("abcd"))), TypeError, "needs numbers"),
        (lambda: coalesce(COORDS[:1].expand(2**31, 1)), ValueError, "at most 2,147,483,647"),
        (lambda: group(COORDS).expand(VALUES), ValueError, "3 rows, one per group"),
        (lambda: to_undirected(POINTS.T.long(), VALUES), ValueError, "needs reduce="),
        (lambda: to_undirected(POINTS.long()), ValueError, r"\(2, E\)"),
        (lambda: voxelize(POINTS * torch.nan, 1), ValueError, "points must be finite"),
        (lambda: voxelize(POINTS * 1e30, 1), ValueError, "range of int64"),
        (lambda: voxelize(POINTS, 0), ValueError, "size must be a positive"),
        (lambda: voxelize(POINTS, [1, 1, 1]), ValueError, "or 2 of them"),
        (lambda: voxelize(POINTS, 1, batch=VALUES), TypeError, "batch must have an integer"),
        (lambda: voxelize(POINTS, 1, batch=COORDS), ValueError, r"batch must have shape \(4,\)"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_edges_passed_as_rows_draw_a_warning(recwarn):
    coalesce(torch.zeros(2, 64, dtype=torch.int64))
    assert not recwarn
    with pytest.warns(UserWarning, match="coalesce_edges"):
        coalesce(torch.zeros(2, 65, dtype=torch.int64))


@pytest.mark.parametrize(
    "change",
    [
        {"inverse": [2, 1, 10**12, 0]},
        {"inverse": [2, 1, -1, 0]},
        {"inverse": [2.0, 1.0, 2.0, 0.0]},
        {"counts": [1, 1, 10**9]},
        {"counts": [1, 1]},
        {"first": [3, 1, 99]},
        {"coords": [[1]]},
    ],
)
@pytest.mark.parametrize("convert", [torch.tensor, np.array])
def test_hand_built_groups_are_checked(change, convert):
    ((name, part),) = change.items()
    groups = dataclasses.replace(group(COORDS), **{name: convert(part)})
    for reduce in ("sum", "first", "max"):
        with pytest.raises(ValueError, match=f"Groups.*{name}"):
            groups.reduce(convert([1.0] * 4), reduce)
    with pytest.raises(ValueError, match=f"Groups.*{name}"):
        groups.expand(convert([1.0] * len(groups.counts)))


def test_groups_edited_in_place_are_checked(backend, device):
    groups = group(COORDS.to(device), backend=backend)
    groups.inverse[0] = 10**12
    with pytest.raises(ValueError, match=r"Groups\.inverse"):
        groups.reduce(VALUES.to(device))


def test_edits_that_torch_cannot_see_stay_in_bounds():
    groups = group(COORDS.numpy())
    groups.inverse[0] = 10**12
    with pytest.raises(IndexError, match="outside 0 to 2"):
        groups.expand(np.ones(3))


def test_sound_groups_work_however_they_were_made(backend, device):
    groups = group(COORDS, backend=backend)
    by_hand = Groups(groups.coords, groups.inverse, groups.counts, groups.first)
    for copy in (by_hand, pickle.loads(pickle.dumps(groups)), groups):
        assert copy.to(device).reduce(VALUES.to(device)).tolist() == [1, 1, 2]
    with pytest.raises(dataclasses.FrozenInstanceError):
        groups.counts = None
