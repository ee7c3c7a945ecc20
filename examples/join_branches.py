"""Trains a model whose branches, of different widths, are joined with `concat`."""

import torch
from torch import nn

import coalesce


class Branches(nn.Module):
    def __init__(self, inputs=4, widths=(8, 16, 4), head_width=32):
        super().__init__()
        self.branches = nn.ModuleList(nn.Linear(inputs, width) for width in widths)
        self.head = nn.Linear(head_width, 1)

    def forward(self, x):
        activations = (torch.sin, torch.relu, torch.square)
        outputs = [act(branch(x)) for act, branch in zip(activations, self.branches, strict=True)]
        # Padding gives the head one width, whichever branches there are.
        return self.head(coalesce.concat(outputs, dim=1, pad_to=self.head.in_features))[:, 0]


def main():
    torch.manual_seed(0)
    x = torch.randn(512, 4)
    target = x[:, 0].sin() + x[:, 1].relu() + x[:, 2] * x[:, 3]
    model = Branches()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    losses = []
    for _ in range(200):
        loss = nn.functional.mse_loss(model(x), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    main()
