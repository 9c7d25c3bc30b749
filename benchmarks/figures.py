"""Saving the manual's figures. They need Matplotlib, from the `benchmarks` extra."""

from contextlib import contextmanager

from benchmarks.harness import ROOT


@contextmanager
def figure(name, columns, rows=1, **options):
    """Yields the axes, and then saves docs/figures/NAME.png."""
    from matplotlib.figure import Figure

    drawn = Figure((3.4 * columns, 2.6 * rows), layout="constrained")
    yield drawn.subplots(rows, columns, **options)
    for axes in drawn.axes:
        axes.spines[["top", "right"]].set_visible(False)
    (folder := ROOT / "docs" / "figures").mkdir(exist_ok=True)
    drawn.savefig(folder / f"{name}.png", dpi=90)
