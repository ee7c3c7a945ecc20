"""Checks which keys a sparse batch's items have, and which are asked for."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def check_keys(
    batch: Sequence[Mapping[str, Any]],
    row_keys: Sequence[str],
    item_keys: Sequence[str],
    added: Mapping[str, bool],
) -> list[str]:
    """Require the listed keys, and return any others. `added` says which the result will gain."""
    for name, keys in (("row_keys", row_keys), ("item_keys", item_keys)):
        if isinstance(keys, str):
            raise TypeError(f"{name} must be a list of keys; got the text {keys!r}")
        if isinstance(keys, Iterator):
            raise TypeError(f"{name} must be a list of keys; an iterator would serve only once")
    needed = ["coords", *row_keys, *item_keys]
    in_result = [*needed, "infos", *[key for key in added if added[key]]]
    if len(set(in_result)) < len(in_result):
        ((key, _),) = Counter(in_result).most_common(1)
        raise ValueError(
            f"the batch would have {key!r} twice; list it once, or give it another name"
        )
    others: dict[str, Any] = {}
    for number, item in enumerate(batch):
        if not isinstance(item, Mapping):
            raise TypeError(f"item {number} must be a dict; got {type(item).__name__}")
        for key in needed:
            if key not in item:
                hint = "; leave it out of row_keys if there is none" if key in row_keys else ""
                raise ValueError(f"item {number} has no {key!r}; its keys are {list(item)}{hint}")
        if len(item) > len(needed):
            others |= dict.fromkeys(item)
    further = [key for key in others if key not in needed and key != "info"]
    if taken := [key for key in further if key in in_result]:
        raise ValueError(f"the batch would have {taken[0]!r} twice; give the items' another name")
    return further
