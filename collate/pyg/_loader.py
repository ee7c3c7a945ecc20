"""The loader itself. It imports PyG only when one is made."""

from typing import Any

import torch.utils.data

from coalesce._common.pickling import public


@public("collate.pyg")
class DataLoader(torch.utils.data.DataLoader[Any]):
    """Yields the batches that `torch_geometric.loader.DataLoader` would.

    Graphs of an `InMemoryDataset` are gathered straight from its packed tensors, unless it has a
    transform or its own `get`. Whatever has no quick way, such as a sparse attribute, goes to PyG.

    Args:
        dataset: Any data set that PyG's loader takes.
        batch_size: The number of graphs in a batch.
        shuffle: Whether each epoch has a new order.
        follow_batch: Attributes that get `_batch` and `_ptr` vectors of their own.
        exclude_keys: Attributes to leave out.
        kwargs: Further arguments of torch's `DataLoader`. As in PyG, `collate_fn` is ignored.

    Example:
        >>> from torch_geometric.data import Data
        >>> graph = Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [1]]))
        >>> next(iter(DataLoader([graph, graph], batch_size=2))).edge_index
        tensor([[0, 2],
                [1, 3]])
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        from collate.pyg._collater import Collater

        self.follow_batch, self.exclude_keys = follow_batch, exclude_keys
        kwargs["collate_fn"] = Collater(dataset, follow_batch, exclude_keys)
        super().__init__(dataset, batch_size, shuffle, **kwargs)

    def __iter__(self) -> Any:
        from collate.pyg._collater import Collater, Picking, may_be_packed, prepare_for_workers

        dataset = self.dataset
        if not (
            isinstance(self.collate_fn, Collater)
            and self.batch_sampler is not None
            and may_be_packed(dataset)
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
