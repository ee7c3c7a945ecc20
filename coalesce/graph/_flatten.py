"""Registers the graph's records as pytrees whose leaves are tensors."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from coalesce._torch.private import register_record, tree_leaves


def _holds_tensors(feature: Any) -> bool:
    return not isinstance(feature, list) or any(
        [isinstance(leaf, Tensor) for leaf in tree_leaves(feature)]
    )


def register(
    record: type, arrays: tuple[str, ...], features: str, static: tuple[str, ...], **options: Any
) -> None:
    """Make `arrays` and `features` the children, and `static` the structure.

    Lists without tensors, such as strings, count as structure, so that a function mapped over
    the tree meets tensors alone.
    """

    def flatten(value: Any) -> tuple[list[Any], Any]:
        children, plain = {}, {}
        for name, feature in getattr(value, features).items():
            children[name] = feature if _holds_tensors(feature) else []
            if children[name] is not feature:
                plain[name] = feature
        fields = [getattr(value, name) for name in static]
        # Lists, because a saved export keeps the structure as JSON.
        fields = [list(item) if isinstance(item, tuple) else item for item in fields]
        return [*[getattr(value, name) for name in arrays], children], [plain, fields]

    def unflatten(children: Iterable[Any], structure: Any) -> Any:
        plain, fields = structure
        arguments = dict(zip((*arrays, features, *static), (*children, *fields), strict=True))
        arguments[features] = {**arguments[features], **plain}
        return record(**arguments, **options)

    register_record(record, (*arrays, features), flatten, unflatten)
