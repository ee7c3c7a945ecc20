"""Imports optional dependencies."""

import sys
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from coalesce._common.loading import loading


def _missing(module: str | None, extra: str) -> ModuleNotFoundError:
    flag = " --no-build-isolation" if extra == "scatter" else ""
    message = f"{module} is not installed; run: pip install{flag} 'torch-coalesce[{extra}]'"
    return ModuleNotFoundError(message, name=module)


def require(module: str, extra: str) -> Any:
    """Import `module`, or say in one line how to install it."""
    try:
        with nullcontext() if module in sys.modules else loading():
            return import_module(module)
    except ModuleNotFoundError as error:
        raise _missing(error.name, extra) from None


def check_installed(package: str, extra: str) -> None:
    """Fail as `require` would, without importing `package`."""
    if find_spec(package) is None:
        raise _missing(package, extra)
