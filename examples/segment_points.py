"""Labels the points of generated scenes: classify voxels, then go back to the points."""

from functools import partial

import torch
from torch import nn
from torch.utils.data import DataLoader

import collate

VOXEL_SIZE = 0.5


def scene(name, points=2000):
    """Flat ground (class 0) with a tree's crown (class 1) above it."""
    labels = (torch.rand(points) < 0.4).long()
    ground = torch.randn(points, 3) * torch.tensor([4, 4, 0.1])
    crown = torch.randn(points, 3) * 0.7 + torch.tensor([0, 0, 2.5])
    positions = torch.where(labels[:, None] == 1, crown, ground)
    coords = (positions / VOXEL_SIZE).floor().long()
    return {"coords": coords, "positions": positions, "labels": labels, "name": name}


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    into_voxels = partial(collate.sparse_collate_fn, ndim=3, item_keys=["name"])

    # A voxel gets the mean position and the commonest label of its points.
    rules = {"positions": "mean", "labels": "mode"}
    for_training = partial(into_voxels, row_keys=list(rules), reduce=rules)
    scenes = [scene(f"training {number}") for number in range(8)]
    for _ in range(30):
        for batch in DataLoader(scenes, 4, shuffle=True, collate_fn=for_training):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["positions"]), batch["labels"]).backward()
            optimizer.step()

    # New scenes come without labels. `inverse` holds the voxel of each of their points.
    scenes = [scene("small", 1000), scene("large", 3000)]
    truths = [one.pop("labels") for one in scenes]
    batch = into_voxels(scenes, row_keys=["positions"], reduce="mean", inverse=True)
    by_point = model(batch["positions"]).argmax(1)[batch["inverse"]]
    by_scene = by_point.split([len(one["coords"]) for one in scenes])
    for name, predicted, truth in zip(batch["name"], by_scene, truths, strict=True):
        print(
            f"{name} scene: {(predicted == truth).float().mean():.1%} of {len(truth)} points right"
        )
    return (by_point == torch.cat(truths)).float().mean().item()


if __name__ == "__main__":
    main()
