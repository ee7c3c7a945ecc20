"""Concatenation and sparse collation against what users write by hand."""

import torch
from harness import close, race, versus, versus_table

import coalesce
import collate

ITEMS, ROWS, BINS = 64, 5000, 256


def _loop(items):
    coords = [
        torch.cat([torch.full((len(item["coords"]), 1), number), item["coords"]], dim=1)
        for number, item in enumerate(items)
    ]
    values = {key: torch.cat([item[key] for item in items]) for key in ("features", "target")}
    return {"coords": torch.cat(coords), **values}


def _loop_and_merge(items):
    batch = _loop(items)
    number, row, column = batch.pop("coords").T
    keys, inverse = torch.unique((number * BINS + row) * BINS + column, return_inverse=True)
    features = torch.zeros(len(keys), 1).scatter_add_(0, inverse[:, None], batch["features"])
    target = torch.zeros(len(keys)).scatter_add_(0, inverse, batch["target"])
    coords = torch.stack([keys // BINS**2, keys // BINS % BINS, keys % BINS], dim=1)
    return {"coords": coords, "features": features, "target": target}


def _same_batch(ours, theirs):
    close({key: ours[key] for key in theirs}, theirs)


def _race_concat(case, tensors):
    peers = {"torch.cat": lambda: torch.cat(tensors)}
    versus(case, race(lambda: coalesce.concat(tensors), peers, close), peers)


def main(_device):
    versus_table("Joining and collating")
    torch.manual_seed(0)
    items = [
        {
            "coords": torch.randint(BINS, (ROWS, 2)),
            "features": torch.rand(ROWS, 1),
            "target": torch.rand(ROWS),
        }
        for _ in range(ITEMS)
    ]
    peers = {"`torch.cat` loop": lambda: _loop(items)}
    best = race(lambda: collate.sparse_collate_fn(items), peers, _same_batch)
    versus(f"collate {ITEMS} items of {ROWS:,} rows", best, peers)
    peers = {"loop, `unique`, `scatter_add`": lambda: _loop_and_merge(items)}
    best = race(lambda: collate.sparse_collate_fn(items, reduce="sum"), peers, _same_batch)
    versus('the same with `reduce="sum"`', best, peers)

    _race_concat("`concat`, two tiny inputs", [torch.rand(4), torch.rand(4)])
    for megabytes, count in ((1, 2), (1, 8), (1, 64), (4, 8), (16, 8), (32, 8), (256, 8)):
        tensors = [torch.rand((megabytes << 20) // (count * 256), 64) for _ in range(count)]
        _race_concat(f"`concat`, {megabytes} MB from {count} inputs", tensors)
