"""What the docstrings of the 25 functions share, said once."""

from collections.abc import Callable
from inspect import cleandoc, signature
from typing import Any, TypeVar

from coalesce._common.pickling import public

Function = TypeVar("Function", bound=Callable[..., Any])

_ARGUMENTS = {
    "src": "The values.",
    "index": "Integers that give each position along the axis its group. Axes that it lacks,\n"
    "        or has with length 1, are broadcast.",
    "indptr": "Ascending offsets: group `i` lies between offsets `i` and `i + 1`. The axis is\n"
    "        the last of `indptr`, and earlier ones are broadcast.",
    "dim": "The axis. A one-dimensional `index` lies along it.",
    "out": "A tensor for the result, whose length along the axis is then the result's. The\n"
    "        `scatter` and `segment_coo` functions include its values; the others replace them.",
    "dim_size": "The number of groups. By default it is one more than the largest index.",
    "reduce": '`"sum"`, `"add"`, `"mean"`, `"min"` or `"max"`; for `scatter`, also `"mul"`.',
    "eps": "A number that is added to each sum before its logarithm is taken.",
    "unbiased": "Whether to divide by one fewer than the number of values.",
}
_RAISES = """Raises:
    TypeError: An argument is not a tensor, or has a wrong dtype.
    ValueError: An id or an offset is out of range, offsets descend, or a shape or a device does
        not match.
    IndexError: `src` has no such axis."""

REDUCED = "`src` in its own dtype, with one entry for each group along the axis."
LOCATED = (
    "The extremes, and their first positions along the axis, which alone get the gradient.\n"
    "    An empty group gives 0 at a position of `src.size(dim)`."
)
SAME_SHAPE = "A tensor of the shape and dtype of `src`."
GATHERED = "`src` with one entry for each position of the groups along the axis."


def documented(returns: str) -> Callable[[Function], Function]:
    """Export a function, and put the shared sections before its docstring's example."""

    def complete(function: Function) -> Function:
        summary, heading, example = cleandoc(function.__doc__ or "").partition("Example:")
        arguments = "".join(
            f"    {name}: {_ARGUMENTS[name]}\n" for name in signature(function).parameters
        )
        sections = f"Args:\n{arguments}\nReturns:\n    {returns}\n\n{_RAISES}\n\n"
        function.__doc__ = summary + sections + heading + example
        return public("coalesce.torch_scatter")(function)

    return complete
