"""The closing tables."""

from collections.abc import Iterable

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from lgp_robust.analysis.stored import Run
from lgp_robust.report import figures
from lgp_robust.report.comparison import Comparison, Matrix


def print_run(run: Run, console: Console) -> None:
    console.print(Text(figures.title(run), style="bold"))
    for table in figures.tables(run):
        print_table(table, console)
    print_remarks(run["notes"], run["warnings"].values(), console)


def print_comparison(comparison: Comparison, console: Console) -> None:
    print_table(comparison.table(), console)
    print_remarks(comparison.notes(), comparison.warnings(), console)


def print_matrix(matrix: Matrix, console: Console) -> None:
    print_table(matrix.table(), console)
    print_remarks(matrix.notes(), (), console)


def print_table(rows: figures.Table, console: Console) -> None:
    """Cells are Text rather than markup, because names come from the user. No figure is cut to fit."""
    table = rich.table.Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for place, heading in enumerate(rows[0]):
        widest = max(len(word) for word in (*heading.split(), *(row[place] for row in rows[1:]), ""))
        table.add_column(Text(heading), justify="right" if place else "left", min_width=widest)
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    console.print(table, crop=False)


def print_remarks(notes: Iterable[str], warnings: Iterable[str], console: Console) -> None:
    for note in notes:
        console.print(Text(f"Note: {note}", style="yellow"))
    for warning in warnings:
        console.print(Text(f"WARNING: {warning}", style="bold red"))
