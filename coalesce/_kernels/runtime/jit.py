"""Declares kernels: serial loops that release the GIL and never allocate.

Numba is imported only when the first of them is called.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from coalesce._common.loading import loading
from coalesce._common.types import Array
from coalesce._kernels.runtime import cold_start

Kernel = Callable[..., Any]
PerColumn = tuple[int, ...] | Array
# Tuples make the column count a compile-time constant. Beyond this many, one kernel serves all.
MAX_UNROLLED_COLUMNS = 4
# Numba 0.60 garbles a longer description of an argument's type, and may then run the code for other
# types. An array takes 8 bytes of it, and a number 1. The tests check every kernel that they call.
MAX_TUPLE_BYTES = 40


def _compiler() -> Any:
    from coalesce._kernels.runtime import compiler

    cold_start.end()
    return compiler


class _Deferred:
    """Stands for a function that Numba makes when Python calls it, or a kernel refers to it."""

    def __init__(self, make: Callable[[], Kernel]) -> None:
        self._make = make
        self._run: Kernel = lambda *arguments: self._function()(*arguments)
        self._made: Kernel | None = None

    @loading()
    def _function(self) -> Kernel:
        if self._made is None:
            self._run = self._made = self._make()
        return self._made

    # Unlike a method, this puts no Python frame between the caller and the kernel.
    __call__: Any = property(attrgetter("_run"))

    @property
    def _numba_type_(self) -> Any:
        return _compiler().type_of(self._function())


def kernel(function: Kernel, *variant: object) -> Kernel:
    """Compile `function` on first use. A closure's `variant` lists the values that it captures."""
    function.__qualname__ += "".join(f".{value}" for value in variant)
    return _Deferred(lambda: _compiler().kernel(function))


def helper(function: Kernel) -> Kernel:
    """Compile `function` into the kernels that call it."""
    return _Deferred(lambda: _compiler().helper(function))


def named_after(model: Kernel) -> Callable[[Kernel], Kernel]:
    """Name a wrapper for the cache, which goes by the name and by the files beside the module."""

    def rename(function: Kernel) -> Kernel:
        function.__module__ = model.__module__
        function.__qualname__ = f"{model.__module__}.{model.__qualname__}"
        return function

    return rename


def task_kernel(function: Kernel, *variant: object) -> Kernel:
    """Compile `function(task, *arguments)` for `threads.run_kernel`, which has a table of tasks."""
    perform = helper(function)

    @helper
    def perform_row(number: int, tasks: Array, arguments: Any) -> None:
        perform(tasks[number], *arguments)

    # Two arguments stay out of the tuple, which would outgrow `MAX_TUPLE_BYTES`.
    @named_after(function)
    def perform_all(team: int, tasks: Array, first: Any, second: Any, *rest: Any) -> None:
        run_tasks(team, len(tasks), perform_row, (tasks, (first, second) + rest))  # noqa: RUF005

    return kernel(perform_all, *variant)


def instruction(name: str) -> Kernel:
    """Let kernels use one of the instructions of `llvm*.py`."""
    return _Deferred(lambda: _compiler().INSTRUCTIONS[name])


run_tasks = instruction("run_tasks")


def per_column(numbers: list[int]) -> PerColumn:
    """Return a number for each column in the form that kernels loop over quickest."""
    return np.array(numbers, np.int64) if len(numbers) > MAX_UNROLLED_COLUMNS else tuple(numbers)
