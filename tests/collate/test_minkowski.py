import numpy as np
import pytest
import torch
from support import lidar, members, peer_cases

from collate.minkowski import SparseCollation, batch_sparse_collate, sparse_collate, sparse_quantize

POINTS = torch.tensor([[9.5], [5.0], [9.0], [-0.5]])


def cloud(points, label=None):
    return (
        np.ones((points, 3)),
        torch.ones(points, 2),
        np.arange(points) if label is None else label,
    )


def test_return_order_and_first_seen_voxels():
    out = sparse_quantize(POINTS, POINTS, torch.tensor([1, 2, 3, 4]), 255, True, True)
    assert [part.tolist() for part in out] == [
        [[9], [5], [-1]],
        [[9.5], [5], [-0.5]],
        [255, 2, 4],
        [0, 1, 3],
        [0, 1, 0, 2],
    ]
    assert out[0].dtype == out[2].dtype == torch.int32


def test_lone_results_and_maps():
    assert sparse_quantize(POINTS, quantization_size=10).tolist() == [[0], [-1]]
    labels = torch.zeros(4, dtype=torch.int32)
    assert sparse_quantize(POINTS, POINTS, labels, return_maps_only=True).tolist() == [0, 1, 3]
    maps = sparse_quantize(POINTS, return_index=True, return_inverse=True, return_maps_only=True)
    assert [part.tolist() for part in maps] == [[0, 1, 3], [0, 1, 0, 2]]


def test_the_marker_lands_on_the_voxel_in_conflict():
    _, labels = sparse_quantize(np.array([[5], [5], [9], [9]]), labels=np.array([1, 1, 2, 3]))
    assert isinstance(labels, np.ndarray)
    assert labels.tolist() == [1, -100]


def test_numpy_points_without_labels_give_a_tensor():
    voxels, features = sparse_quantize(POINTS.numpy(), POINTS.numpy())
    assert (type(voxels), type(features)) == (torch.Tensor, np.ndarray)


@pytest.mark.parametrize("case", peer_cases("quantize"))
def test_peer_cases(case):
    given = case["input"]
    coords, labels = torch.tensor(given["coords"]), torch.tensor(given["labels"])
    out = sparse_quantize(coords, None, labels, given["ignore_label"], True, True)
    keys = ("coords", "labels", "index", "inverse")
    assert [part.tolist() for part in out] == [case["expected"][key] for key in keys]


def test_airborne_scan():
    points, classes = lidar()
    voxels, labels, index, inverse = sparse_quantize(
        points, labels=classes, quantization_size=1000, return_index=True, return_inverse=True
    )
    assert (len(voxels), (labels == -100).sum()) == (9058, 137)
    assert index.tolist() == sorted(rows[0] for rows in members(points // 1000).values())
    assert np.array_equal(voxels[inverse], points // 1000)


def test_collation_shapes():
    coords, feats, labels = batch_sparse_collate([cloud(2), cloud(1)])
    assert (coords.dtype, coords[:, 0].tolist()) == (torch.int32, [0, 0, 1])
    assert (feats.shape, labels.tolist()) == ((3, 2), [0, 1, 0])
    assert len(batch_sparse_collate([cloud(2)[:2]])) == 2
    assert batch_sparse_collate([cloud(2, 7), cloud(1, 8)])[2] == [7, 8]
    assert batch_sparse_collate([cloud(2, np.array([7]))] * 2)[2].tolist() == [7, 7]


def test_the_point_limit_keeps_a_prefix(caplog):
    items = [cloud(2), cloud(3), cloud(4), cloud(0)]
    assert len(SparseCollation(9)(items)[0]) == 9
    assert not caplog.text
    assert len(SparseCollation(5)(items)[0]) == 5
    assert "keeping 2 of 4 items" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SparseCollation(1)([cloud(2)]), "item 0 has 2 points"),
        (lambda: SparseCollation()([cloud(2), cloud(2)[:2]]), "item 1 has 2 parts"),
        (lambda: sparse_collate([POINTS[:1], POINTS[:2]], [POINTS[:2], POINTS[:1]]), r"feats\[0\]"),
        (lambda: sparse_collate([POINTS], [POINTS] * 2), "feats has 2 items"),
        (lambda: sparse_collate([POINTS], [POINTS], [torch.tensor(1)]), r"labels\[0\]"),
        (lambda: sparse_quantize(POINTS, return_inverse=True), "needs return_index"),
        (lambda: sparse_quantize(POINTS * 1e10), "overflows"),
        (lambda: sparse_quantize(POINTS, POINTS[:3]), "features.*4 rows"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [0.1, [0.1], (0.1,), np.array([0.1]), np.float32([0.1])])
def test_points_are_divided_as_minkowski_engine_divides_them(dtype, size):
    points = (np.arange(1, 99, 3)[:, None] / 10).astype(dtype)
    is_scalar = np.isscalar(size)
    expected = np.floor(points / (size if is_scalar else np.array(size)))
    assert sparse_quantize(points, quantization_size=size).tolist() == expected.tolist()
    tensor = torch.from_numpy(points)
    expected = (tensor / (size if is_scalar else torch.Tensor(list(size)))).floor()
    assert sparse_quantize(tensor, quantization_size=size).tolist() == expected.tolist()


def test_a_float32_point_by_a_list_and_a_reversed_row():
    assert sparse_quantize(np.float32([[0.7]])[::-1], quantization_size=[0.1]).tolist() == [[6]]
