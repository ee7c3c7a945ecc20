"""Trains a small model to restore a deep Hi-C map from a shallow one, and saves its prediction.

Takes any .cool, .mcool or .hic, or pairs with a header, and needs the `plot` extra. The second
longest chromosome is held out.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import nn
from torch.utils.data import DataLoader, RandomSampler

from coalesce.hic import read_contacts
from collate.hic import ContactWindows

THINNING = 16
BATCH = 16
SHOWN_BINS = 160


class Enhancer(nn.Module):
    """Corrects the log counts of the rescaled input, from their neighbours and their distance."""

    def __init__(self, width=16):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, width, 5, padding=2),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=2, dilation=2),
            nn.ReLU(),
            nn.Conv2d(width, 1, 3, padding=1),
        )

    def forward(self, batch):
        along = torch.arange(batch["input"].shape[-1])
        corner = (batch["info"]["bin2"] - batch["info"]["bin1"]).view(-1, 1, 1, 1)
        distance = (corner + along - along[:, None]).abs()
        channels = torch.cat([smoothed(batch, 1), smoothed(batch, 5), distance], 1).log1p()
        return channels[:, 1:2] + self.layers(channels / 2 - 1)


def smoothed(batch, size):
    """Rescale the input, and average each pixel with the unmasked ones in a square around it."""
    total, count = (
        nn.functional.avg_pool2d(batch[key].float(), size, 1, size // 2)
        for key in ("input", "mask")
    )
    return THINNING * total / count.clamp(min=1 / size**2)


def train(windows, steps):
    model = Enhancer()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    sampler = RandomSampler(windows, num_samples=steps * BATCH)
    for step, batch in enumerate(DataLoader(windows, BATCH, sampler=sampler)):
        windows.set_epoch(step)
        optimizer.zero_grad()
        (model(batch) - batch["target"].log1p())[batch["mask"]].square().mean().backward()
        optimizer.step()
        schedule.step()
    return model.requires_grad_(False)


def error(predict, windows):
    """Return the mean squared error of log(1 + count), over unmasked pixels."""
    misses = [
        (predict(batch).log1p() - batch["target"].log1p())[batch["mask"]]
        for batch in DataLoader(windows, 64)
    ]
    return torch.cat(misses).square().mean().item()


def draw(path, maps, chrom):
    bins = maps["truth"].bins
    number = list(bins.chromsizes).index(chrom)
    first, end = bins.offsets[number : number + 2]
    side = min(end - first, SHOWN_BINS)
    region = f"{chrom}:0-{bins.intervals([first + side - 1])[2][0]:,}"
    images = {}
    for title, contacts in maps.items():
        coords, values = map(torch.as_tensor, contacts.fetch(region))
        images[title] = torch.zeros(side, side).index_put(tuple(coords.T), values.float()).log1p()
    figure = Figure((10, 3.6), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, 3), images.items(), strict=True):
        shown = axes.imshow(image.numpy(), "YlOrRd", vmin=0, vmax=max(images["truth"].max(), 1))
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(shown, label="log(1 + count)")
    figure.suptitle(f"{region}, held out", parse_math=False)
    figure.savefig(path)


def main(
    path, picture="enhanced.png", bin_size=None, window=40, steps=300, output=None, force=False
):
    """Return the errors of rescaling, smoothing and the model on the held-out chromosome."""
    torch.manual_seed(0)
    output = Path(output or Path(picture).with_suffix(".cool"))
    if output.resolve() == Path(str(path).partition("::")[0]).resolve():
        raise ValueError(f"{output} is the input, and would be lost; choose another --output")
    for file in (output, Path(picture)):
        if file.exists() and not force:
            raise FileExistsError(f"{file} exists; pass --force to overwrite it")
        file.parent.mkdir(parents=True, exist_ok=True)
    deep = read_contacts(path, bin_size=bin_size)
    names = sorted(deep.bins.chromsizes, key=deep.bins.chromsizes.get, reverse=True)
    held_out = names.pop(1) if len(names) > 1 else names[0]
    if held_out in names:
        print("The map has only one chromosome, so the model is tested where it was trained.")
    crop = window // 8
    tiling = {"stride": window - 2 * crop, "max_distance": 4 * window, "dense": True}
    seen = ContactWindows(
        deep, window, chroms=names, downsample=1 / THINNING, min_nonzero=1 / window**2, **tiling
    )
    if not len(seen):
        raise ValueError(f"{path} has no contacts to train on outside {held_out}")
    model = train(seen, steps)

    shallow = deep.downsample(deep.counts.sum() // THINNING)
    unseen = ContactWindows(deep, window, chroms=held_out, inputs=shallow, **tiling)
    size = min((3, 5, 7, 9), key=lambda size: error(lambda batch: smoothed(batch, size), unseen))
    methods = {
        "rescaled input": lambda batch: smoothed(batch, 1),
        f"smoothing, at its best ({size} by {size})": lambda batch: smoothed(batch, size),
        "model": lambda batch: model(batch).expm1().clamp(min=0),
    }
    errors = {name: error(predict, unseen) for name, predict in methods.items()}
    print(f"Mean squared error of log(1 + count) on {held_out}, from 1/{THINNING} of the contacts:")
    for name, value in errors.items():
        print(f"  {value:.3f}  {name}")

    rescaled, enhanced = (
        unseen.stitch(map(methods[name], DataLoader(unseen, 64)), crop=crop)
        for name in ("rescaled input", "model")
    )
    enhanced.save(output, force=force)
    draw(picture, {"input, rescaled": rescaled, "prediction": enhanced, "truth": deep}, held_out)
    print(f"The predicted map is {output}, and its picture {picture}")
    return list(errors.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--picture", default="enhanced.png")
    parser.add_argument(
        "--output", help="for the predicted map; by default, a .cool beside the picture"
    )
    parser.add_argument("--bin-size", help="for pairs, or a file with several resolutions")
    parser.add_argument("--window", type=int, default=40)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--force", action="store_true", help="overwrite existing files")
    try:
        main(**vars(parser.parse_args()))
    except (ValueError, OSError) as fault:
        raise SystemExit(fault) from None
