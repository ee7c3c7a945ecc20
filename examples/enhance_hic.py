"""Trains a small model to restore deep Hi-C windows from shallow ones, and draws the result.

Takes any .cool, .hic or pairs file. Every fourth chromosome is held out.
"""

import argparse

import torch
from matplotlib.figure import Figure
from torch import nn
from torch.utils.data import DataLoader

import collate
from coalesce.hic import open_contacts
from collate.hic import ContactWindows

DEPTH = 1 / 16


def images(batch, window):
    """Return log counts of the rescaled input and of the target, each `(B, 1, window, window)`."""
    dense = torch.zeros(len(batch["infos"]), window, window, 2)
    dense[tuple(batch["coords"].T)] = torch.stack(
        [batch["features"][:, 0] / DEPTH, batch["target"]], 1
    )
    return dense.log1p().permute(0, 3, 1, 2).split(1, dim=1)


class Enhancer(nn.Module):
    """Sees dense windows, so nothing tells it where the target is non-zero."""

    def __init__(self, width=16):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, width, 5, padding=2),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, 1, 3, padding=1),
        )

    def forward(self, shallow):
        out = shallow + self.layers(shallow)
        return (out + out.mT) / 2


def draw(path, panels, info):
    figure = Figure((10, 3.6), layout="constrained")
    top = max(panels["target"].max().item(), 1)
    for axes, (title, image) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        shown = axes.imshow(image[0], "YlOrRd", vmin=0, vmax=top)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(shown, label="log(1 + count)")
    figure.suptitle(f"{info['chrom']}:{info['start']:,}-{info['end']:,}", parse_math=False)
    figure.savefig(path)


def main(path, picture="enhanced.png", bin_size=None, window=32, steps=200):
    """Return the held-out mean squared errors of rescaling and of the model."""
    torch.manual_seed(0)
    contacts = open_contacts(path, bin_size=bin_size)
    bins = contacts.bins
    sizes = dict(zip(bins.chromsizes, bins.offsets[1:] - bins.offsets[:-1], strict=True))
    names = [name for name, size in sizes.items() if size >= min(window, max(sizes.values()))]
    # A file with one chromosome has none to spare.
    held_out = names[1::4] or names
    trained_on = [name for name in names if name not in held_out] or names
    train = ContactWindows(
        contacts, window, stride=max(window // 4, 1), chroms=trained_on, downsample=DEPTH
    )
    test = ContactWindows(contacts, window, chroms=held_out, downsample=DEPTH, seed=1)
    loader = DataLoader(
        train,
        16,
        shuffle=True,
        collate_fn=collate.sparse_collate_fn,
        num_workers=2,
        persistent_workers=True,
    )

    model = Enhancer()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for epoch in range(-(-steps // len(loader))):
        train.set_epoch(epoch)
        for _, batch in zip(range(steps), loader, strict=False):
            shallow, deep = images(batch, window)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(shallow), deep).backward()
            optimizer.step()

    batch = collate.sparse_collate_fn([test[i] for i in range(0, len(test), len(test) // 500 + 1)])
    shallow, deep = images(batch, window)
    with torch.no_grad():
        predicted = model(shallow)
    errors = [nn.functional.mse_loss(guess, deep).item() for guess in (shallow, predicted)]
    print(f"error on {', '.join(held_out)}: rescaling {errors[0]:.3f}, model {errors[1]:.3f}")
    best = int(deep.sum((1, 2, 3)).argmax())
    panels = {"input, rescaled": shallow[best], "prediction": predicted[best], "target": deep[best]}
    draw(picture, panels, batch["infos"][best])
    return errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--picture", default="enhanced.png")
    parser.add_argument("--bin-size", help="for pairs, or a file with several resolutions")
    parser.add_argument("--window", type=int, default=32)
    parser.add_argument("--steps", type=int, default=200)
    try:
        main(**vars(parser.parse_args()))
    except (ValueError, OSError) as error:
        raise SystemExit(error) from None
