"""One evaluation, from data and a model to results and their files."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lgp_robust.analysis.stored import GALLERY, RESULTS, Run
from lgp_robust.attacks import Attack, WorstCase
from lgp_robust.callbacks import AttackCallback
from lgp_robust.callbacks.saved import SavedImages
from lgp_robust.cli import folder, parts, provenance
from lgp_robust.cli.arguments import DEFAULT_ATTACK, checked
from lgp_robust.cli.bench import Bench
from lgp_robust.cli.ensemble import score_worst_case
from lgp_robust.cli.notes import notes_on
from lgp_robust.cli.options import Options
from lgp_robust.data import Dataset
from lgp_robust.errors import InputError
from lgp_robust.module import IncompleteRunError
from lgp_robust.report import run_page
from lgp_robust.results import Results
from lgp_robust.results.detections import save_detections
from lgp_robust.results.scored import Record, Scored
from lgp_robust.writing import write_text


def evaluate(
    model: object,
    data: str | Path | Dataset | None = None,
    attack: str | Attack = DEFAULT_ATTACK,
    **options: Any,
) -> Results:
    """Attack a detector, and measure it on the clean and on the attacked images.

    Args:
        model: A spec such as ``"hf:facebook/detr-resnet-50"``, a supported framework's model, or a Victim.
        data: A data set or its path; None for the demo photographs.
        attack: A name, or an attack such as ``LGP(steps=10)``.
        options: Those of the command line, such as ``budget="linf:2"`` or ``resize="none"``. Nothing is
            written unless ``out`` is given.

    Raises:
        InputError: Before any image is attacked.
        IncompleteRunError: After the last image, if some failed. It holds the results for the others.
    """
    settings = Options(
        **python_options(Options, options), data=None if isinstance(data, Dataset | None) else Path(data)
    )
    built, out = parts.build_attack(attack, settings), settings.out
    with folder.locked(out):
        results = run(Bench(model, {}, settings, data if isinstance(data, Dataset) else None), built, out)
        # Lightning kills the main process, which has the results to write, as soon as another exits with an error.
        if results.failures and folder.is_main_process():
            raise IncompleteRunError(results)
        if out is not None:
            folder.finish(out)
    return results


def python_options(kind: type, options: Mapping[str, Any]) -> dict[str, Any]:
    plain = {name: str(value) if isinstance(value, os.PathLike) else value for name, value in options.items()}
    return checked(kind, plain, "")


def check(bench: Bench, attack: Attack, out: Path | None) -> None:
    """Refuse what would otherwise fail image by image."""
    options = bench.options
    attack.check(bench.victim)
    AttackCallback(attack, aim=bench.aim)
    if (options.save_images or options.save_detections) and out is None:
        raise InputError("save_images and save_detections need a folder: give out")
    if attack.unrounded and (options.save_images or options.jpeg):
        raise InputError("no file can hold an unrounded image; leave out --unrounded, or --save-images and --jpeg")
    bench.victim.detect([], rounded=not attack.unrounded)


def run(bench: Bench, attack: Attack, out: Path | None, saved: Path | None = None) -> Results:
    """Results for every image that did not fail. ``saved`` takes the place of the option of that name."""
    check(bench, attack, out)
    options, dataset = bench.options, bench.dataset
    saved = saved or options.saved
    start = SavedImages(saved, dataset) if saved else None
    started = {name: each.hexdigest() for name, each in start.dataset.verify().items()} if start else {}
    config = bench.config | attack.described() | {"saved": saved and str(saved.absolute())}
    digests = {name: digest + started.get(name, "") for name, digest in bench.digests.items()}
    identity = provenance.identity(bench.fingerprint, attack, config, digests.values())
    if out is not None and folder.is_main_process():
        inputs = [record.path for each in (dataset, start and start.dataset) if each for record in each.records]
        key = provenance.hashed(
            identity, digests, provenance.code(bench.config["model"]["name"], attack, *bench.victim.modules())
        )
        folder.prepare_evaluation(out, config, key, inputs)

    work = out and out / folder.UNFINISHED
    export = out / folder.IMAGES if out and options.save_images else None
    records: dict[str, Record]
    if isinstance(attack, WorstCase):
        worst, failures = score_worst_case(bench, attack, start, export, work)
        records = {**(worst.records if worst else {}), **failures}
    else:
        worst, records = None, bench.score(attack, attack.name, None, start, export, work)
    results = replace(bench.scoring.results(records, attack), settings=config, identity=identity)
    results = replace(results, notes=notes_on(bench.detector, dataset, attack, results))
    if worst is not None:
        results = replace(results, members=worst.members, warnings=worst.warnings)

    if folder.is_main_process():
        if out is not None:
            _write(results, records, bench, out)
        if not results.failures and results.nothing_to_attack == results.images:
            unsure = f"no detection to attack reaches --threshold {options.threshold:g}"
            raise InputError(
                f"nothing was attacked, because {'the labels hold no object' if dataset.labelled else unsure}"
            )
    return results


def _write(results: Results, records: Mapping[str, Record], bench: Bench, out: Path) -> None:
    """The results come last, so a folder that has them has everything."""
    if bench.options.save_detections:
        for part in ("clean", "adversarial"):
            found = {name: getattr(each, part) for name, each in sorted(records.items()) if isinstance(each, Scored)}
            save_detections(found, bench.dataset, out / folder.DETECTIONS / part)
    write_text(out / GALLERY, json.dumps({"identity": results.identity, "images": results.gallery}))
    write_text(out / folder.REPORT, run_page(Run.read(results)))
    results.save(out / RESULTS)
