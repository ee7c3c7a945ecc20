"""Draws the merging benchmark."""

from matplotlib.figure import Figure


def draw(results, path):
    """Give each workload a panel of bars, from `{workload: {contender: seconds}}`."""
    figure = Figure((12, 2.6), 110, layout="constrained")
    for axes, (workload, seconds) in zip(
        figure.subplots(1, len(results)), results.items(), strict=True
    ):
        names = sorted(seconds, key=seconds.get, reverse=True)
        ratios = [seconds[name] / seconds["ours"] for name in names]
        labels = ["coalesce" if name == "ours" else name for name in names]
        colours = ["#d1495b" if name == "ours" else "#9aa5b1" for name in names]
        axes.bar_label(axes.barh(labels, ratios, color=colours), fmt="%.1f", padding=2, fontsize=9)
        axes.set(title=workload, xticks=[], xlim=(0, 1.3 * max(ratios)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Time as a multiple of ours (shorter is faster)", fontsize=10)
    figure.savefig(path)
