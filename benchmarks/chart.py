"""Draws the lead against the number of rows."""

from matplotlib.figure import Figure


def draw(leads, path):
    """Draw a line for each of `{workload: {rows: speed-up}}`."""
    figure = Figure((7, 3.2), 110, layout="constrained")
    axes = figure.subplots()
    for (name, points), colour in zip(leads.items(), ("#d1495b", "#30638e"), strict=True):
        axes.semilogx(list(points), list(points.values()), "o-", color=colour, label=name)
    axes.axhline(1, color="#9aa5b1", linestyle="--", label="the fastest peer")
    axes.set_xticks(list(points), [f"{rows:,}" for rows in points])
    axes.set(xlabel="Rows in the call", ylabel="Speed-up", ylim=(0, None))
    axes.yaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path)
