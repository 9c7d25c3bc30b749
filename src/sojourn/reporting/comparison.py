"""Several runs: which are seeds of one thing, and how those things compare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from xml.etree.ElementTree import Element

import numpy as np

from sojourn.maths.robust import interquartile_mean
from sojourn.reporting.charts import Chart, legend
from sojourn.reporting.markup import table, tag
from sojourn.reporting.records import SCORES, Record

CURVES, CURVE_POINTS = ("success", "return", "distance", "held_out_loss"), 60


@dataclass(frozen=True)
class Standing:
    """How the seeds of one method and its settings did on one task."""

    task: str
    label: str
    score: str
    iqm: float
    low: float
    high: float
    """A 95% bootstrap interval of the interquartile mean; NaN with one seed."""
    values: tuple[float, ...]

    def __str__(self) -> str:
        interval = f" ({self.low:.4g} to {self.high:.4g})" * (len(self.values) > 1)
        runs = f"{len(self.values)} run{'s' * (len(self.values) > 1)}"
        return f"{self.task}  {self.label}: {self.score} {self.iqm:.4g}{interval}, {runs}"


def grouped(records: Sequence[Record]) -> dict[str, dict[str, list[Record]]]:
    """By task, and then by a label that says what sets a group apart."""
    digests: dict[str, set[str]] = {}
    for each in records:
        digests.setdefault(each.task, set()).update(filter(None, [each.task_digest]))

    def kind(record: Record) -> tuple[str, str]:
        ambiguous = record.task_digest and len(digests[record.task]) > 1
        return f"{record.task} #{record.task_digest}" if ambiguous else record.task, record.method

    groups: dict[str, dict[str, list[Record]]] = {}
    for (task, _), runs in groupby(sorted(records, key=kind), kind):
        choices = [(each, each.choices) for each in runs]
        keys = sorted({key for _, own in choices for key in own})
        varied = [key for key in keys if len({str(own.get(key)) for _, own in choices}) > 1]
        for each, own in choices:
            marks = (f"{key}={own[key]}" for key in varied if own.get(key) is not None)
            groups.setdefault(task, {}).setdefault(" ".join([each.method, *marks]), []).append(each)
    return groups


def standings(records: Sequence[Record]) -> list[Standing]:
    """Of the runs that finished with a score."""
    found = []
    for task, groups in grouped(records).items():
        results = [each.result for runs in groups.values() for each in runs]
        key = max(SCORES, key=lambda key: sum(each.get(key) is not None for each in results))
        for label, runs in groups.items():
            if values := [each.result[key] for each in runs if each.result.get(key) is not None]:
                low, middle, high = map(float, interquartile_mean([np.array(values)]))
                found.append(Standing(task, label, SCORES[key], middle, low, high, tuple(values)))
    return found


def compared(records: Sequence[Record]) -> Iterator[Element]:
    ranked = standings(records)
    yield tag(
        "p",
        "Each figure is an interquartile mean over seeds, with a 95% bootstrap interval. "
        "With fewer than five seeds the intervals are too narrow.",
    )
    if unfinished := sum(each.about.get("status") != "finished" for each in records):
        yield tag(
            "p", f"Runs that did not finish, and have no score here: {unfinished}.", class_="fault"
        )
    yield from _across_tasks(ranked)
    for task, groups in grouped(records).items():
        yield tag("h2", task)
        if own := [each for each in ranked if each.task == task]:
            chart, sides = (
                Chart("At the end", own[0].score, rows=[each.label for each in own]),
                list(groups),
            )
            for row, each in enumerate(own):
                side = sides.index(each.label) if each.label in sides else row
                chart.interval(row, each.low, each.iqm, each.high, side)
            yield chart.figure()
            yield table(["Method", "IQM", "Interval", "Every seed"], list(map(_cells, own)))
        yield legend(list(groups))
        yield tag(
            "div", *(chart for name in CURVES for chart in _curves(name, groups)), class_="charts"
        )


def _cells(standing: Standing) -> list[str]:
    interval = f"{standing.low:.4g} to {standing.high:.4g}" * (len(standing.values) > 1)
    return [
        standing.label,
        f"{standing.iqm:.4g}",
        interval,
        ", ".join(f"{x:.4g}" for x in standing.values),
    ]


def _across_tasks(ranked: list[Standing]) -> Iterator[Element]:
    """On each task the worst run scores 0 and the best 1."""
    tasks = {
        each.task: [x for own in ranked if own.task == each.task for x in own.values]
        for each in ranked
    }
    strata: dict[str, list[np.ndarray]] = {}
    for each in ranked:
        share = (np.array(each.values) - min(tasks[each.task])) / (np.ptp(tasks[each.task]) or 1)
        strata.setdefault(each.label, []).append(1 - share if "error" in each.score else share)
    if len(tasks) > 1 and (labels := [name for name in strata if len(strata[name]) == len(tasks)]):
        chart = Chart("Across tasks", "from each task's worst run, 0, to its best, 1", rows=labels)
        for row, label in enumerate(labels):
            chart.interval(row, *interquartile_mean(strata[label]), row)
        yield chart.figure()


def _curves(name: str, groups: dict[str, list[Record]]) -> Iterator[Element]:
    for against in ("steps", "seconds"):
        chart, drawn = Chart(f"{name} in trials", against), False
        for side, runs in enumerate(groups.values()):
            if curves := [curve for each in runs if len(curve := each.series(name, against))]:
                x = np.linspace(
                    max(c[0, 0] for c in curves), max(c[-1, 0] for c in curves), CURVE_POINTS
                )
                low, middle, high = interquartile_mean(
                    [np.array([np.interp(x, *c.T) for c in curves])]
                )
                drawn = bool(chart.band(x, low, high, side).add("line", x, middle, side))
        if drawn:
            yield chart.figure()
