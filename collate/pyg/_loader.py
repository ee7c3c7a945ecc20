"""The loader itself. It imports PyG only when one is made."""

from typing import Any

import torch.utils.data
from torch.utils.data import BatchSampler, IterableDataset

from coalesce._common.pickling import public
from collate._graphs.constraints import Budget, SizeConstraints


@public("collate.pyg")
class DataLoader(torch.utils.data.DataLoader[Any]):
    """Yields the batches that `torch_geometric.loader.DataLoader` would.

    Graphs of a `GraphStore` are gathered straight from its arrays, and so are those of an
    `InMemoryDataset`, unless it has a transform or its own `get`. Whatever has no quick way, such
    as a sparse attribute, goes to PyG.

    Args:
        dataset: Any data set that PyG's loader takes, or a `GraphStore`.
        batch_size: The number of graphs in a batch.
        shuffle: Whether each epoch has a new order.
        follow_batch: Attributes that get `_batch` and `_ptr` vectors of their own.
        exclude_keys: Attributes to leave out.
        pad: `True`, or `SizeConstraints`, gives every batch the same shapes, and the bools
            `node_mask`, `edge_mask` and `graph_mask`. `True` finds sizes for `batch_size` graphs.
            Where given sizes are too small for so many, batches have as many as fit.
        kwargs: Further arguments of torch's `DataLoader`. As in PyG, `collate_fn` is ignored.

    Raises:
        ValueError: With `pad`, an attribute cannot be padded or has the name of a mask, or a graph
            is too large.

    Example:
        >>> from torch_geometric.data import Data
        >>> graph = Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [1]]))
        >>> next(iter(DataLoader([graph, graph], batch_size=2))).edge_index
        tensor([[0, 2],
                [1, 3]])
    """

    pad: SizeConstraints | bool | None = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        *,
        pad: SizeConstraints | bool | None = None,
        **kwargs: Any,
    ) -> None:
        from collate.pyg._batches import Batches, plan
        from collate.pyg._collater import Collater
        from collate.pyg._surveying import survey

        if not isinstance(pad, (SizeConstraints, bool, type(None))):
            raise TypeError(f"pad must be True or SizeConstraints; got {type(pad).__name__}")
        self.follow_batch, self.exclude_keys, self.pad = follow_batch, exclude_keys, pad
        kwargs["collate_fn"] = collater = Collater(dataset, follow_batch, exclude_keys)
        super().__init__(dataset, batch_size, shuffle, **kwargs)
        batches: Any = self.batch_sampler
        is_plain = type(batches) in (BatchSampler, Batches) and not isinstance(
            dataset, IterableDataset
        )
        if is_plain and (pad or kwargs.get("batch_sampler") is None):
            batches = Batches(batches.sampler, batches.batch_size, batches.drop_last)
        if pad:
            if batches is None:
                raise ValueError("pad needs a batch_size or a batch_sampler")
            levels, table, sizes_vary = survey(dataset, exclude_keys or ())
            sizes, batches = plan(table, batches, pad, sizes_vary=sizes_vary)
            collater.padding = levels, Budget(table.schema, sizes, strict=False)
        vars(self)["batch_sampler"] = batches

    def __iter__(self) -> Any:
        from collate.pyg._collater import Collater, prepare_for_workers
        from collate.pyg._picking import Picking, can_pick

        dataset = self.dataset
        if not (
            isinstance(self.collate_fn, Collater)
            and self.batch_sampler is not None
            and can_pick(dataset)
        ):
            return super().__iter__()
        if self.num_workers:
            prepare_for_workers(dataset)
        # An iterator keeps the data set that it starts with, and users go on seeing their own.
        vars(self)["dataset"] = Picking(dataset)
        try:
            return super().__iter__()
        finally:
            vars(self)["dataset"] = dataset
