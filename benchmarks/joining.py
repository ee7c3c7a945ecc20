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


def loop_and_merge(items):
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


def _padding_with_gradients():
    tensors, upstream = (
        [torch.rand(512, 64, requires_grad=True) for _ in range(8)],
        torch.rand(5000, 64),
    )

    def through(join):
        return lambda: torch.autograd.grad(join(), tensors, upstream)

    peers = {"`torch.cat` with zeros": through(lambda: torch.cat([*tensors, torch.zeros(904, 64)]))}
    best = race(through(lambda: coalesce.concat(tensors, pad_to=5000)), peers, close)
    versus("`concat(pad_to=)` and backward, 8 of 512 x 64", best, peers)


def _increments():
    edges, steps = [torch.randint(20, (2, 40)) for _ in range(256)], list(range(0, 20 * 256, 20))

    def by_hand():
        return torch.cat([index + step for index, step in zip(edges, steps, strict=True)], 1)

    peers = {"add to each, `torch.cat`": by_hand}
    best = race(lambda: coalesce.concat(edges, 1, increments=steps), peers, close)
    versus("`concat(increments=)`, 256 of 2 x 40", best, peers)


def make_items():
    return [
        {
            "coords": torch.randint(BINS, (ROWS, 2)),
            "features": torch.rand(ROWS, 1),
            "target": torch.rand(ROWS),
        }
        for _ in range(ITEMS)
    ]


def main(_device):
    versus_table("Joining and collating")
    items = make_items()
    peers = {"`torch.cat` loop": lambda: _loop(items)}
    best = race(lambda: collate.sparse_collate_fn(items), peers, _same_batch)
    versus(f"collate {ITEMS} items of {ROWS:,} rows", best, peers)
    peers = {"loop, `unique`, `scatter_add`": lambda: loop_and_merge(items)}
    best = race(lambda: collate.sparse_collate_fn(items, reduce="sum"), peers, _same_batch)
    versus('the same with `reduce="sum"`', best, peers)

    _padding_with_gradients()
    _increments()
    _race_concat("`concat`, two tiny inputs", [torch.rand(4), torch.rand(4)])
    for megabytes, count in ((1, 2), (1, 8), (1, 64), (4, 8), (16, 8), (32, 8), (256, 8)):
        tensors = [torch.rand((megabytes << 20) // (count * 256), 64) for _ in range(count)]
        _race_concat(f"`concat`, {megabytes} MB from {count} inputs", tensors)
