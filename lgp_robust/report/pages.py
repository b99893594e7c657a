"""Pages that work offline: no script, no link out, and a size that does not grow with the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from lgp_robust.analysis.resampling import Part, map50_estimate, rankings_of
from lgp_robust.analysis.stored import Run
from lgp_robust.report import figures
from lgp_robust.report.comparison import Comparison, Matrix

_PARTS: dict[str, Part] = {"clean": "clean", "attacked": "adversarial"}
_MOST_CLASSES = 12
_MOST_FAILURES = 20
_COMPARED_PICTURES = 3
_MOST_PICTURED_RUNS = 12
_UNITS = {"linf": "L-inf budget, grey levels", "psnr": "PSNR budget, dB"}

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["figure"] = figures.figure


@dataclass(frozen=True)
class Chart:
    """Lines of ``(x, y)``, with y in 0..1. The x axis runs from the first tick to the last."""

    lines: Mapping[str, Sequence[tuple[float, float]]]
    ticks: Sequence[float]
    x_label: str
    y_label: str
    marked: bool = False


def run_page(run: Run) -> str:
    values: dict[str, Any] = {"run": run, "title": figures.title(run), "tables": figures.tables(run)}
    values["failures"] = list(run["failures"].items())[:_MOST_FAILURES]
    if run["clean"]["map50"] is not None:
        rankings = {name: rankings_of(run, part) for name, part in _PARTS.items()}
        lines = {name: list(zip(each.recalls, each.precision_curve(), strict=True)) for name, each in rankings.items()}
        values |= {
            "estimates": {name: map50_estimate(each) for name, each in rankings.items()},
            "curve": Chart(lines, [0, 0.25, 0.5, 0.75, 1], "recall", "precision, mean over classes"),
            "classes": _fragile_classes(run),
            "sizes": [
                (size, run["clean"][f"map_{size}"], run["adversarial"][f"map_{size}"])
                for size in ("small", "medium", "large")
                if run["clean"][f"map_{size}"] is not None
            ],
        }
    return _TEMPLATES.get_template("run.html").render(values)


def comparison_page(comparison: Comparison) -> str:
    scored = [run for run in comparison.runs if run["clean"]["map50"] is not None]
    pictured = [run for run in scored if run.gallery][:_MOST_PICTURED_RUNS]
    shared = [
        name for name in (pictured[0].gallery if pictured else ()) if all(name in run.gallery for run in pictured)
    ]
    return _TEMPLATES.get_template("comparison.html").render(
        title=f"{len(comparison.runs)} runs compared",
        comparison=comparison,
        strongest=min(scored, key=lambda run: run["adversarial"]["map50"], default=None),
        estimates=[(run, map50_estimate(rankings_of(run, "adversarial"))) for run in scored],
        charts=[chart for kind in _UNITS if (chart := _budget_chart(comparison, kind))],
        pictured=pictured,
        names=shared[:_COMPARED_PICTURES],
    )


def transfer_page(matrix: Matrix) -> str:
    return _TEMPLATES.get_template("transfer.html").render(title="Transfer between detectors", matrix=matrix)


def _fragile_classes(run: Run) -> list[tuple[str, float, float]]:
    """Those that lose the most AP50, weighted by their objects, as a class with one object loses all or nothing."""
    counts = dict.fromkeys(run["classes"], 0)
    for image in run["per_image"].values():
        for label, number in image["objects"].items():
            counts[run["classes"][int(label)]] += number
    rows = [
        (name, own["ap50"], run["adversarial"]["by_class"][name]["ap50"])
        for name, own in run["clean"]["by_class"].items()
    ]
    rows.sort(key=lambda row: (row[2] - row[1]) * counts[row[0]] / (counts[row[0]] + 3))
    return [(f"{name} ({counts[name]})", clean, attacked) for name, clean, attacked in rows[:_MOST_CLASSES]]


def _budget_chart(comparison: Comparison, kind: str) -> Chart | None:
    curves = comparison.curves(kind)
    lines = {name: [(size, run["adversarial"]["map50"]) for size, run in curve] for name, curve in curves.items()}
    ticks = sorted({size for line in lines.values() for size, _ in line}, reverse=kind == "psnr")
    if len(ticks) < 2:
        return None
    if kind == "linf":
        lines = {name: [(0, curves[name][0][1]["clean"]["map50"]), *line] for name, line in lines.items()}
        ticks = [0, *ticks]
    return Chart(lines, ticks, _UNITS[kind], "attacked mAP50", marked=True)
