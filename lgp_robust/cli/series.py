"""The runs of one command, with their folders, their closing tables and their comparison."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from lgp_robust.analysis.stored import Run
from lgp_robust.attacks import Attack
from lgp_robust.cli import evaluation, folder, parts
from lgp_robust.cli.arguments import Choice
from lgp_robust.cli.bench import Bench
from lgp_robust.cli.options import Options
from lgp_robust.errors import AttackError, InputError
from lgp_robust.module import IncompleteRunError
from lgp_robust.report import comparison_page
from lgp_robust.report.comparison import Comparison
from lgp_robust.report.terminal import print_comparison, print_run
from lgp_robust.writing import write_text


class Series:
    """Every run keeps its journal until all are done, so that an interrupted command repeats none of them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.console = Console(highlight=False, quiet=not folder.is_main_process())
        self.runs: dict[str, Run] = {}
        self.skipped: dict[str, str] = {}
        self._failures: list[str] = []

    def run(self, bench: Bench, attack: Attack, label: str, saved: Path | None = None) -> Run:
        """Run into the sub-folder ``label``, or into the root where that is empty."""
        results = evaluation.run(bench, attack, self.root / label, saved)
        if results.failures:
            self._failures.append(f"{label or attack.name}: {IncompleteRunError(results)}")
        self.runs[label] = Run.read(results, label)
        return self.runs[label]

    def require_runs(self) -> None:
        if not self.runs:
            raise InputError("no attack applies: " + "; ".join(f"{name}: {why}" for name, why in self.skipped.items()))

    def write_page(self, page: str) -> None:
        """A run that had the root to itself is set aside first."""
        if folder.is_main_process():
            folder.vacate(self.root)
            write_text(self.root / folder.REPORT, page)

    def finish(self) -> None:
        self.console.print(Text(f"Results are in {self.root}, with a report in {folder.REPORT}"), soft_wrap=True)
        # Lightning kills the main process as soon as another exits with an error.
        if self._failures and folder.is_main_process():
            raise AttackError("\n".join(self._failures))
        for label in self.runs:
            folder.finish(self.root / label)


def bench_for(model: Choice, options: Options) -> Bench:
    options, adapter_options = parts.with_model(options, model)
    return Bench(model.name, adapter_options, options)


def evaluate_all(models: Mapping[str, Choice], attacks: Mapping[str, Attack], options: Options, root: Path) -> None:
    """Each attack on each model. Where there are several, one that does not apply is listed with its reason."""
    series, alone = Series(root), len(models) == len(attacks) == 1
    for model_label, model in models.items():
        bench = bench_for(model, replace(options, out=root))
        wanted = {}
        for attack_label, attack in attacks.items():
            label = "" if alone else "/".join([model_label] * (len(models) > 1) + [attack_label])
            if not alone and (reason := attack.refusal(bench.victim)):
                series.skipped[label] = reason
            else:
                # All are checked first, so that a mistake in the last does not surface hours in.
                evaluation.check(bench, attack, root)
                wanted[label] = attack
        for label, attack in wanted.items():
            run = series.run(bench, attack, label)
            if alone and run["images"]:
                print_run(run, series.console)
    series.require_runs()
    if not alone:
        comparison = Comparison(list(series.runs.values()), series.skipped)
        print_comparison(comparison, series.console)
        series.write_page(comparison_page(comparison))
    series.finish()
