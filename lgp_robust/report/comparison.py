"""Several runs side by side: as a table with budget curves, or as a transfer matrix."""

import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lgp_robust.analysis.stored import Run
from lgp_robust.report.figures import Table, figure

# More than sampling and rounding move an attack's mAP50 between two runs on the same images.
_NOISE = 0.02

Curve = list[tuple[float, Run]]


@dataclass(frozen=True)
class Comparison:
    """``skipped`` gives the reason for each attack that did not apply."""

    runs: Sequence[Run]
    skipped: Mapping[str, str]

    def table(self) -> Table:
        head = ["Run", "clean mAP50", "attacked mAP50", "hidden", "PSNR", "PSNR-B", "N75", "N_T", "passes", "s / image"]
        return [head, *map(_row, self.runs)]

    def curves(self, kind: str) -> dict[str, Curve]:
        """For budgets of one kind, the runs that differ in nothing else, from the smallest budget up."""
        groups: dict[str, Curve] = defaultdict(list)
        for run in self.runs:
            if run.budget and run.budget.startswith(kind) and run["adversarial"]["map50"] is not None:
                same = [run.model, run["clean"]["map50"], run["settings"]["attack"], run["settings"]["region"]]
                groups[json.dumps(same)].append((float(run.budget.partition(":")[2]), run))
        curves = [sorted(each, key=lambda at: at[0], reverse=kind == "psnr") for each in groups.values() if each[1:]]
        names = [curve[0][1].attack for curve in curves]
        return {
            name if names.count(name) == 1 else curve[0][1].name: curve
            for name, curve in zip(names, curves, strict=True)
        }

    def warnings(self) -> list[str]:
        found = [
            f"{run.name} is INCOMPLETE: {len(run['failures'])} images failed" for run in self.runs if run["failures"]
        ]
        found += [f"{run.name}: {warning}" for run in self.runs for warning in run["warnings"].values()]
        for name, curve in (*self.curves("linf").items(), *self.curves("psnr").items()):
            found += [
                f"{name} is weaker at {large.budget} than at {small.budget}, so its gradients may be masked"
                for (_, small), (_, large) in itertools.pairwise(curve)
                if large["adversarial"]["map50"] > small["adversarial"]["map50"] + _NOISE
            ]
        if len({frozenset(image["digest"] for image in run["per_image"].values()) for run in self.runs}) > 1:
            found.append("these runs are not all on the same images and labels, so their figures do not compare")
        return found

    def notes(self) -> list[str]:
        own = dict.fromkeys(note for run in self.runs for note in run["notes"])
        return [*_reasons(self.skipped), *own]


@dataclass(frozen=True)
class Matrix:
    """Runs by the source of their images, then by the detector that scored them."""

    cells: Mapping[str, Mapping[str, Run]]
    skipped: Mapping[str, str]

    def figures(self) -> dict[str, Any]:
        """mAP50 by target, for the clean images and for each source's; and each source's PSNR."""
        first = next(iter(self.cells.values()))
        return {
            "clean": {column: run["clean"]["map50"] for column, run in first.items()},
            "adversarial": {
                row: {column: run["adversarial"]["map50"] if run["complete"] else None for column, run in runs.items()}
                for row, runs in self.cells.items()
            },
            "psnr": {row: next(iter(runs.values()))["quality"]["psnr"] for row, runs in self.cells.items()},
        }

    def table(self) -> Table:
        found = self.figures()
        rows = (
            [row, *map(figure, each.values()), figure(found["psnr"][row], ".1f")]
            for row, each in found["adversarial"].items()
        )
        return [
            ["mAP50, from \\ on", *found["clean"], "PSNR"],
            ["clean", *map(figure, found["clean"].values()), ""],
            *rows,
        ]

    def notes(self) -> list[str]:
        return Comparison([run for runs in self.cells.values() for run in runs.values()], self.skipped).notes()


def _reasons(skipped: Mapping[str, str]) -> list[str]:
    return [f"{label} was not run: {reason}" for label, reason in skipped.items()]


def _row(run: Run) -> list[str]:
    quality, cost = run["quality"], run["cost"]
    return [
        run.name,
        figure(run["clean"]["map50"]),
        figure(run["adversarial"]["map50"]),
        figure(run["hidden_share"], ".0%"),
        figure(quality["psnr"], ".1f"),
        figure(quality["psnr_b"], ".1f"),
        str(run["adversarial"]["n75"]),
        figure(cost["targets_per_image"], ".0f"),
        figure(cost["passes_per_image"], ".1f"),
        figure(cost["seconds_per_image"], ".2f"),
    ]
