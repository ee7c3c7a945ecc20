"""Pins the public names and signatures. Entries may be added and extended, never removed."""

import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from coalesce.cli import main

MODULES = [
    "coalesce",
    "coalesce.dask",
    "coalesce.graph",
    "coalesce.hic",
    "coalesce.pyg",
    "coalesce.stream",
    "collate",
    "collate.hic",
    "collate.minkowski",
]


def signature(function):
    def shown(parameter):
        default = "..." if type(parameter.default) is object else parameter.default
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([shown(one) for one in parameters if one.name != "self"]))


def surface():
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            yield full + (signature(value) if callable(value) else "")
            for member in sorted(vars(value)) if inspect.isclass(value) else ():
                found = getattr(value, member, None)
                if not member.startswith("_") and (
                    inspect.isroutine(found) or isinstance(found, property)
                ):
                    yield f"{full}.{member}" + (signature(found) if callable(found) else "")
    for option in main.commands["contacts"].params:
        yield " ".join(["coalesce contacts", *option.opts])


def test_the_surface_is_pinned():
    assert list(surface()) == Path(__file__).with_name("public_api.txt").read_text().splitlines()


def test_file_jobs_never_import_torch(simulated):
    script = (
        "import sys, coalesce.cli, coalesce.dask, coalesce.hic\n"
        "coalesce.hic.read_contacts(sys.argv[1], bin_size='1Mb')\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, simulated]) == b"False\n"
