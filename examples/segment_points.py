"""Labels the points of generated scenes: voxelize, classify voxels, expand back to points."""

import torch
from torch import nn

import coalesce
import collate


def scene(points=2000):
    """Flat ground (class 0) with a tree's crown (class 1) above it."""
    labels = (torch.rand(points) < 0.4).long()
    ground = torch.randn(points, 3) * torch.tensor([4, 4, 0.1])
    crown = torch.randn(points, 3) * 0.7 + torch.tensor([0, 0, 2.5])
    return torch.where(labels[:, None] == 1, crown, ground), labels


def voxelized(scenes):
    points, labels = zip(*scenes, strict=True)
    numbered = collate.batched_coordinates(points, torch.float32)
    points, item = numbered[:, 1:], numbered[:, 0].long()
    return coalesce.voxelize(points, 0.5, batch=item), points, coalesce.concat(labels)


def main():
    torch.manual_seed(0)
    encode, classify = nn.Linear(3, 16), nn.Linear(16, 2)
    optimizer = torch.optim.Adam([*encode.parameters(), *classify.parameters()], lr=0.05)

    def predict(voxels, points):
        return voxels.expand(classify(voxels.reduce(encode(points).relu(), "mean")))

    # The grouping is found once, and reused in every step.
    voxels, points, labels = voxelized([scene() for _ in range(4)])
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(predict(voxels, points), labels).backward()
        optimizer.step()

    voxels, points, labels = voxelized([scene()])
    accuracy = (predict(voxels, points).argmax(1) == labels).float().mean().item()
    print(f"new scene: {len(points)} points, {len(voxels.coords)} voxels, {accuracy:.1%} right")
    return accuracy


if __name__ == "__main__":
    main()
