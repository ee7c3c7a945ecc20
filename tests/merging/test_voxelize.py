import numpy as np
import pytest
import torch
from support import lidar, reference

from coalesce import voxelize


@pytest.mark.parametrize(
    ("points", "dtype", "size", "voxel"),
    [
        ([-0.5, 0.5], torch.float32, 1, [-1, 0]),
        ([0.3], torch.float32, 0.1, [3]),
        ([0.3], torch.float64, 0.1, [2]),
        ([60_000], torch.float16, 0.25, [240_000]),
        ([3, 3], torch.float32, (1, 2), [3, 1]),
        ([3, 3], torch.float32, torch.tensor([0.5, 2]), [6, 1]),
        ([2**62 + 3, -1], torch.int64, 2.0, [2**61 + 1, -1]),
        ([-(2**31), 2**31 - 0.5], torch.float64, 1, [-(2**31), 2**31 - 1]),
        ([-(2**31) - 0.5, 0], torch.float64, 1, [-(2**31) - 1, 0]),
        ([2**31, 0], torch.float32, 1, [2**31, 0]),
        ([-(2**63)], torch.float32, 1, [-(2**63)]),
        ([255], torch.uint8, 0.5, [510]),
    ],
)
def test_floors(backend, device, points, dtype, size, voxel):
    groups = voxelize(torch.tensor([points], dtype=dtype, device=device), size, backend=backend)
    assert groups.coords.tolist() == [voxel]
    assert groups.coords.dtype == torch.int64


def test_items_never_merge():
    groups = voxelize(np.zeros((3, 1)), 1, batch=np.array([1, 0, 1], np.uint8))
    assert isinstance(groups.coords, np.ndarray)
    assert (groups.coords.tolist(), groups.counts.tolist()) == ([[0, 0], [1, 0]], [1, 2])


@pytest.mark.parametrize(
    ("number", "dtype"),
    [(2**32, "i8"), (2**31, "u4"), (-(2**31) - 1, "i8"), (-1, "i1"), (1, ">i4")],
)
def test_item_numbers_stay_whole(backend, number, dtype):
    groups = voxelize(np.zeros((2, 1)), 1, batch=np.array([number, 0], dtype), backend=backend)
    assert groups.coords[groups.inverse].tolist() == [[number, 0], [0, 0]]


def test_an_item_number_beyond_int64_is_refused(backend):
    with pytest.raises(ValueError, match="batch must fit int64; row 1"):
        voxelize(np.zeros((2, 1)), 1, batch=np.array([0, 2**64 - 1], np.uint64), backend=backend)


def test_no_points():
    assert voxelize(torch.empty(0, 3), 0.1).coords.shape == (0, 3)


def test_airborne_scan(backend):
    points, labels = lidar()
    groups = voxelize(points, 1000, backend=backend)
    assert len(groups.coords) == 9058
    assert (groups.reduce(labels, "min") != groups.reduce(labels, "max")).sum() == 137
    modes = groups.reduce(labels[:, None], "mode")
    assert (groups.coords.tolist(), modes.tolist()) == reference(points // 1000, labels, "mode")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("axes", [1, 3, 4, 5])
@pytest.mark.parametrize("has_batch", [False, True])
def test_many_points_on_and_beside_the_faces_of_voxels(dtype, axes, has_batch):
    generator = torch.Generator().manual_seed(0)
    size = torch.arange(1, axes + 1, dtype=dtype) / 10
    points = torch.randint(-99, 99, (203, axes), generator=generator) * size / 2
    batch = torch.randint(3, (203,), generator=generator) if has_batch else None
    expected = (points / size).floor().long()
    groups = voxelize(points, size, batch=batch)
    assert torch.equal(
        groups.coords[groups.inverse],
        torch.column_stack([batch, expected]) if has_batch else expected,
    )

    for row, misfit in ((0, torch.nan), (101, -torch.inf), (202, 1e30)):
        broken = points.clone()
        broken[row, -1] = misfit
        with pytest.raises(ValueError, match=f"row {row} breaks"):
            voxelize(broken, size, batch=batch)
