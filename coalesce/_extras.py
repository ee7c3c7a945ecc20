"""Imports optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say in one line how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        flag = " --no-build-isolation" if extra == "scatter" else ""
        raise ModuleNotFoundError(
            f"{error.name} is not installed; run: pip install{flag} 'torch-coalesce[{extra}]'",
            name=error.name,
        ) from None
