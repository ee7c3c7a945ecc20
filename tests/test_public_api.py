"""Pins the public names and signatures. Entries may be added and extended, never removed."""

import doctest
import inspect
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT

import coalesce
import collate
from coalesce.cli import main

MODULES = [
    "coalesce",
    "coalesce.dask",
    "coalesce.graph",
    "coalesce.hic",
    "coalesce.pyg",
    "coalesce.stream",
    "coalesce.torch_scatter",
    "collate",
    "collate.hic",
    "collate.minkowski",
    "collate.pyg",
]


def signature(function):
    def shown(parameter):
        default = "..." if type(parameter.default) is object else parameter.default
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([shown(one) for one in parameters if one.name != "self"]))


def is_ours(definition):
    return definition.__module__.startswith(("coalesce", "collate"))


def definitions():
    """Yield the module, full name and value of each public name, and of its methods."""
    for module in map(import_module, MODULES):
        # `install` is left out of `__all__`, which is that of torch_scatter.
        for name in sorted({*module.__all__, *{"install"} & vars(module).keys()}):
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            yield module, full, value
            bases = [one for one in getattr(value, "__mro__", ()) if is_ours(one)]
            for member in sorted({member for base in bases for member in vars(base)}):
                found = getattr(value, member, None)
                if not member.startswith("_") and (
                    inspect.isroutine(found) or isinstance(found, property)
                ):
                    yield module, f"{full}.{member}", found


def surface():
    for _, name, value in definitions():
        yield name + (signature(value) if callable(value) else "")
    for option in main.commands["contacts"].params:
        yield " ".join(["coalesce contacts", *option.opts, *option.secondary_opts])


def exports(module):
    return {name: getattr(module, name) for name in module.__all__}


CALLABLES = [pytest.param(*found, id=found[1]) for found in definitions() if callable(found[2])]


def test_the_surface_is_pinned():
    assert list(surface()) == Path(__file__).with_name("public_api.txt").read_text().splitlines()


@pytest.mark.parametrize(("module", "name", "value"), CALLABLES)
def test_docstrings_are_complete(module, name, value):
    text = inspect.getdoc(value)
    assert value.__module__ in MODULES or name.count(".") > module.__name__.count(".") + 1
    if value is not coalesce.hic.ContactFile:  # Users do not build it.
        for parameter in inspect.signature(value).parameters.keys() - {"self"}:
            assert f"\n    {parameter}: " in text
    if not inspect.isclass(value):
        assert "\nRaises:\n" in text
        if inspect.signature(value).return_annotation is not None:
            assert "\nReturns:\n" in text or "\nYields:\n" in text


@pytest.mark.parametrize(("module", "name", "value"), CALLABLES)
def test_docstring_examples_run(module, name, value, here):
    names = {"torch": torch, "np": np, **exports(coalesce), **exports(collate), **exports(module)}
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(value), names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(
        examples
    )
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize(("module", "name", "value"), CALLABLES)
def test_the_source_can_be_inspected(module, name, value):
    assert re.search(rf"(class|def) {value.__name__}\b", inspect.getsource(value))


def test_the_version_is_that_of_the_package():
    assert coalesce.__version__ == version("torch-coalesce")


def test_private_torch_apis_are_used_in_one_file():
    private = re.compile(
        r"\b(?<!coalesce\.)(torch|forward_ad)[\w.]*\._[a-zA-Z]|from torch[\w.]* import .*\b_\w"
        r"|\._(version|is_view|nnz|new_shared)\b|(?<!self)\._(indices|values)\("
    )
    sources = [
        path for package in ("coalesce", "collate") for path in (ROOT / package).rglob("*.py")
    ]
    users = [path for path in sources if private.search(path.read_text())]
    assert users == [ROOT / "coalesce" / "_torch" / "private.py"]


def test_file_jobs_never_import_torch(simulated):
    script = (
        "import sys, coalesce.cli, coalesce.dask, coalesce.hic\n"
        "coalesce.hic.read_contacts(sys.argv[1], bin_size='1Mb')\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, simulated]) == b"False\n"


def test_every_name_loads_without_the_extras():
    script = """
import pydoc, sys
sys.modules.update(dict.fromkeys(["dask", "distributed", "torch_geometric", "matplotlib"]))
from coalesce import *
from collate import *
print(all(pydoc.render_doc(name) for name in ("coalesce", "collate")))
try:
    dask.coalesce_frame(None, "u")
except ModuleNotFoundError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert re.match(r"True\n.*pip install 'torch-coalesce\[dask\]'", output)
