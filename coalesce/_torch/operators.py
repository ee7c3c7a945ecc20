"""Registers functions as operators, which compilers and exporters treat as one opaque step."""

from collections.abc import Callable
from typing import Any

import torch

from coalesce._torch.private import script_as_operator, uncompiled

# Not `torch.library.custom_op`, whose first call spends seconds importing the compiler.
_LIBRARY = torch.library.Library("coalesce", "DEF")


def define_operator(
    schema: str,
    run: Callable[..., Any],
    shapes: Callable[..., Any],
    derivative: tuple[Callable[..., None], Callable[..., Any]] | None = None,
) -> None:
    """Add an operator to `torch.ops.coalesce`. `shapes` returns empty results, for tracing.

    A `derivative` is a Function's `setup_context` and `backward`. It serves reverse mode alone.
    """
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, uncompiled(run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"coalesce::{name}", shapes, lib=_LIBRARY)
    if derivative:
        torch.library.register_autograd(
            f"coalesce::{name}", derivative[1], setup_context=derivative[0], lib=_LIBRARY
        )


def make_scriptable(function: Callable[..., Any]) -> None:
    """Let TorchScript call an annotated function as an operator, through which autograd looks."""
    schema = torch.library.infer_schema(function, mutates_args=(), op_name=function.__name__)
    # It may write to an argument, so no call may be moved or left out.
    name = _LIBRARY.define(schema.replace("SymInt", "int"), alias_analysis="CONSERVATIVE")
    _LIBRARY.impl(name, function, "CompositeImplicitAutograd")
    script_as_operator(function, f"coalesce::{name}")
