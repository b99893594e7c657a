"""Images made on some detectors, and scored on others."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lgp_robust.analysis.stored import Run
from lgp_robust.attacks import Attack, NoAttack
from lgp_robust.cli import folder, parts
from lgp_robust.cli.arguments import Choice
from lgp_robust.cli.options import Options, TransferOptions
from lgp_robust.cli.series import Series, bench_for
from lgp_robust.errors import InputError
from lgp_robust.report import transfer_page
from lgp_robust.report.comparison import Matrix
from lgp_robust.report.terminal import print_matrix
from lgp_robust.writing import write_text

_SAVED = "saved"


def transfer(
    sources: Sequence[Choice],
    targets: Sequence[Choice],
    attacks: Mapping[str, Attack],
    given: TransferOptions,
    root: Path,
) -> None:
    """One detector is loaded at a time. Images go to ``from-ROW/``, and their scores to ``from-ROW/on-TARGET/``."""
    makers, judges = (parts.by_label(list(map(_with_checkpoint, each))) for each in (sources, targets or sources))
    if not judges or not (makers or given.saved):
        raise InputError("give a --source to make images on, or --saved images and a --target to score them on")
    chains = [(label,) for label in makers] + [_chain(text, list(makers)) for text in given.combine or ()]
    options = Options.within(given, out=root, saved=None)

    series = Series(root)
    images = {_SAVED: given.saved} if given.saved else {}
    making = replace(options, save_images=True, jpeg=None)
    # Each stage of a chain goes on from the images of the stage before.
    for chain in dict.fromkeys(each[:end] for each in chains for end in range(1, len(each) + 1)):
        bench = bench_for(makers[chain[-1]], making)
        for name, attack in attacks.items():
            prefix = f"{name}-" * (len(attacks) > 1)
            row, earlier = prefix + "+".join(chain), images.get(prefix + "+".join(chain[:-1])) if chain[1:] else None
            if reason := attack.refusal(bench.victim):
                series.skipped[row] = reason
            elif (earlier or not chain[1:]) and series.run(bench, attack, f"from-{row}", earlier)["complete"]:
                images[row] = root / f"from-{row}" / folder.IMAGES
        del bench

    cells: dict[str, dict[str, Run]] = {row: {} for row in images}
    scoring = replace(options, save_images=False, only_classes=None, only_objects=None)
    for column, model in judges.items():
        bench = bench_for(model, scoring)
        for row, saved in images.items():
            cells[row][column] = series.run(bench, NoAttack(), f"from-{row}/on-{column}", saved)
        del bench
    series.require_runs()
    if cells:
        matrix = Matrix(cells, series.skipped)
        print_matrix(matrix, series.console)
        series.write_page(transfer_page(matrix))
        if folder.is_main_process():
            write_text(root / folder.TRANSFER, json.dumps(matrix.figures(), indent=2) + "\n")
    series.finish()


def _with_checkpoint(model: Choice) -> Choice:
    """Read ``SPEC@CHECKPOINT``, unless the whole is the name of a file."""
    spec, at, checkpoint = model.name.rpartition("@")
    if not at or Path(model.name.partition(":")[2]).exists():
        return model
    return replace(model, name=spec, options=model.options | {"checkpoint": checkpoint})


def _chain(text: str, labels: Sequence[str]) -> tuple[str, ...]:
    places = {str(place): label for place, label in enumerate(labels, start=1)}
    chain = [part.strip() for part in text.split("+")]
    if len(chain) < 2 or not set(chain) <= places.keys():
        raise InputError(
            f"--combine takes places among the {len(labels)} sources joined by +, such as 2+1, not {text!r}"
        )
    return tuple(places[place] for place in chain)
