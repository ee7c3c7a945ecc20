import io
import pickle
import pickletools
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from graphs import contents, library
from hic_files import write_cool

import coalesce
import collate
from coalesce.hic import open_contacts, read_contacts

COORDS = torch.tensor([[7], [3], [7]])


def trusted():
    store = collate.GraphStore(map(library, range(5)))
    groups = coalesce.group(COORDS)
    groups.reduce(torch.ones(3))
    return {
        "coalesce.Graph": library(1),
        "coalesce.Groups": [groups, coalesce.group(COORDS.numpy())],
        "coalesce.Labeled": coalesce.Labeled(torch.ones(1), "a", [("row", ["A"])]),
        "collate.SizeConstraints": collate.find_tight_size_constraints(store),
        "collate.GraphStore": store,
    }


def test_pickles_name_only_public_paths(here):
    things = trusted()
    path = write_cool("in.cool", [(0, 1, 2)])
    on_disk = open_contacts(path)
    on_disk.block(range(2), range(2))
    others = [
        collate.BudgetBatchSampler(things["collate.GraphStore"], things["collate.SizeConstraints"]),
        collate.hic.ContactWindows(on_disk, 2),
        collate.hic.ContactWindows(read_contacts(path), 2),
        collate.minkowski.SparseCollation(),
        collate.sparse_collate_fn,
        coalesce.coalesce,
    ]
    operations = pickletools.genops(pickle.dumps([things, others], protocol=2))
    modules = {argument.split()[0] for code, argument, _ in operations if code.name == "GLOBAL"}
    ours = {module for module in modules if module.startswith(("coalesce", "collate"))}
    assert ours == {"coalesce", "coalesce.hic", "collate", "collate.hic", "collate.minkowski"}


@pytest.mark.parametrize("name", trusted())
@pytest.mark.slow
def test_torch_load_needs_only_the_class_imported(name, here):
    torch.save(trusted()[name], "saved.pt")
    script = (
        f"import torch, coalesce, collate; {name}; torch.save(torch.load('saved.pt'), 'copy.pt')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    ours, copy = trusted()[name], torch.load("copy.pt")
    if name == "coalesce.Groups":
        assert [type(groups.coords) for groups in copy] == [torch.Tensor, np.ndarray]
        assert [groups.reduce(np.array([1, 2, 4])).tolist() for groups in copy] == [[2, 5]] * 2
    elif name == "collate.GraphStore":
        assert contents(copy.take([4, 0, 2])) == contents(ours.take([4, 0, 2]))
    else:
        assert contents(vars(copy)) == contents(vars(ours))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.uint64])
@pytest.mark.parametrize("rows", [0, 3])
def test_numpy_groups_keep_their_dtype(dtype, rows):
    groups = coalesce.group(np.array([[7, 1], [3, 1], [7, 1]], dtype)[:rows])
    copy = pickle.loads(pickle.dumps(groups))
    for name in ("coords", "inverse", "counts", "first"):
        np.testing.assert_array_equal(getattr(copy, name), getattr(groups, name), strict=True)


@pytest.mark.parametrize("name", ["coalesce.Graph", "collate.GraphStore"])
def test_a_newer_version_is_refused(name):
    saved = pickle.dumps(trusted()[name], protocol=0)
    before, _, after = saved.rpartition(b"I2\nsb")
    with pytest.raises(ValueError, match=f"{name.split('.')[1]} was saved in version 3.*upgrade"):
        pickle.load(io.BytesIO(before + b"I3\nsb" + after))


class OwnGetter(collate.GraphStore):
    def __getstate__(self):
        return dict(vars(self))


class OwnSetter(collate.GraphStore):
    def __setstate__(self, state):
        vars(self).update(state)


class Slotted(collate.GraphStore):
    __slots__ = ("note",)


@pytest.mark.parametrize("kind", [OwnGetter, OwnSetter, Slotted])
def test_subclasses_keep_their_own_ways(kind):
    store = kind(map(library, range(3)))
    store.note = "mine"
    copy = deepcopy(store)
    assert (copy.note, contents(copy.take([2, 0]))) == ("mine", contents(store.take([2, 0])))


@pytest.mark.parametrize(
    ("module", "name", "now"),
    [
        ("coalesce._merge", "coalesce_edges", coalesce),
        ("coalesce.graph._from_pyg", "from_pyg", coalesce.pyg),
        ("coalesce.hic._contacts", "read_contacts", coalesce.hic),
        ("collate._sparse", "sparse_collate_fn", collate),
        ("collate._coordinates", "batched_coordinates", collate),
    ],
)
def test_functions_load_by_their_released_paths(module, name, now):
    assert pickle.loads(f"c{module}\n{name}\n.".encode()) is getattr(now, name)
