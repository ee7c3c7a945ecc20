import pytest
import torch
from support import peer_cases

from coalesce import Labeled, concat_labeled


def row(name=None, label=None, columns=None, axis="col"):
    return Labeled(torch.ones(1, 2), name, [("row", label and [label]), (axis, columns)])


@pytest.mark.parametrize("case", peer_cases("cat"))
def test_peer_cases(case):
    given, expected = case["input"], case["expected"]
    codes = {}

    def encode(data):
        return [codes.setdefault(x, len(codes)) if isinstance(x, str) else x for x in data]

    items = [
        Labeled(
            torch.tensor(encode(part["data"])).float().view(part["shape"]).requires_grad_(),
            **part.get("frame", {}),
        )
        for part in given["tensors"]
    ]
    out = concat_labeled(items, given["axis"])
    assert list(out.tensor.shape) == expected["shape"]
    if "data" in expected:
        assert out.tensor.flatten().tolist() == encode(expected["data"])
        frame = out.axes and {"name": out.name, "axes": [list(axis) for axis in out.axes]}
        assert frame == expected["frame"]
    if expected["grads"]:
        out.tensor.flatten().backward(torch.tensor(given["grad_output"]))
        for item, grad in zip(items, expected["grads"], strict=True):
            assert grad is None or item.tensor.grad.flatten().tolist() == pytest.approx(grad)


def test_unlabelled_rows_get_placeholders():
    out = concat_labeled([torch.ones(2, 2), row("a", "A"), row(), row("a", "A")], -2)
    assert out.name == "a+a"
    assert out.axes == [("row", [None, None, "A", None, "A"]), ("col", None)]


@pytest.mark.parametrize(
    ("columns", "merged"),
    [
        ([["a", "x"], ["a", "x"], ["b", "x"]], ["a+a+b", "x"]),
        ([[1, "x"], ["b", 2]], [1, "x"]),
        ([None, ["a", None], ["b", "y"]], ["a+b", "y"]),
    ],
)
def test_labels_of_other_axes(columns, merged):
    assert concat_labeled([row(columns=labels) for labels in columns]).axes[1][1] == merged


@pytest.mark.parametrize(
    ("names", "merged"),
    [
        (["a", "a", "b"], "a+b"),
        ([7, "b"], 7),
        ([None, "b"], "b"),
        ([None, None], 1),
        (["row"], "row"),
    ],
)
def test_axis_names(names, merged):
    assert [name for name, _ in concat_labeled([row(axis=n) for n in names]).axes] == [
        "row",
        merged,
    ]


def test_select_keeps_repeats_and_gradients():
    values = torch.tensor([[1.0], [2.0], [3.0]], requires_grad=True)
    table = Labeled(values, "t", [("kind", ["a", "b", "a"]), ("col", ["x"])])
    chosen = concat_labeled([table, Labeled(values[:0])], "kind").select("kind", "a")
    assert (chosen.name, chosen.axes) == ("t", [("kind", ["a", "a"]), ("col", ["x"])])
    chosen.tensor.square().sum().backward()
    assert values.grad.tolist() == [[2], [0], [6]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: row(columns=["a"]), ValueError, "has 1 labels; it must have 2"),
        (lambda: row(columns="ab"), ValueError, "list of labels"),
        (lambda: Labeled(torch.ones(1), axes=[]), ValueError, "one per dimension"),
        (lambda: concat_labeled([row()], "depth"), ValueError, "no axis is named 'depth'"),
        (lambda: concat_labeled([row(axis="row")], "row"), ValueError, r"dimensions \[0, 1\]"),
        (lambda: concat_labeled([row(), row(), torch.ones(1, 3)]), ValueError, r"\[2\] has shape"),
        (lambda: row(label="A").select(0, "B"), KeyError, "no label 'B'"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_selecting_keeps_wide_unsigned_values(dtype):
    top = torch.iinfo(dtype).max
    vector, axis = torch.tensor([1, 2, top], dtype=dtype), ("kind", ["a", "b", "a"])
    assert Labeled(vector, axes=[axis]).select("kind", "a").tensor.tolist() == [1, top]
    chosen = Labeled(vector[None], axes=[("row", None), axis]).select("kind", "a").tensor
    assert (chosen.dtype, chosen.tolist()) == (dtype, [[1, top]])
