"""One fine-tuning, from data and a model to a harder model and a before-and-after table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from lgp_robust.analysis.stored import Run
from lgp_robust.attacks import Attack, Budget
from lgp_robust.cli import division, evaluation, folder, launch, parts, provenance
from lgp_robust.cli.arguments import Choice, Group, Request
from lgp_robust.cli.bench import Bench
from lgp_robust.cli.fitting import Fitting
from lgp_robust.cli.options import Options
from lgp_robust.cli.recipe import DEFAULT_TRAINING_ATTACK, DEFAULT_TRAINING_BUDGET, SHORT_ATTACKS, Recipe
from lgp_robust.data import Dataset
from lgp_robust.errors import InputError
from lgp_robust.module import IncompleteRunError
from lgp_robust.report import comparison_page
from lgp_robust.report.comparison import Comparison
from lgp_robust.report.terminal import print_remarks, print_table
from lgp_robust.results import Results
from lgp_robust.training.history import Round
from lgp_robust.victims import TrainableVictim
from lgp_robust.writing import write_text

_SUMMARY = "training.json"
_MODELS = ("model.pth", "model.pt", "model")
_STAGES = ("before", "after")
# These change where and how a run is shown, not what it learns.
_INCIDENTAL = ("data", "images", "val_data", "test_data", "checkpoint", "model", "progress", "workers", "logger")


@dataclass(frozen=True)
class Finetuned:
    """The saved model's path, results on the test images before and after, each round's figures, and warnings."""

    path: Path
    before: Results
    after: Results
    history: list[Round]
    warnings: list[str]


def finetune(
    model: object, data: str | Path, out: str | Path, attack: str | Attack = DEFAULT_TRAINING_ATTACK, **options: Any
) -> Finetuned:
    """Harden a detector. A model object is trained in place, and keeps the best round's weights.

    ``options`` are those of the command line, such as ``budget="linf:2"`` or ``steps=500``.
    """
    logger, root = options.pop("logger", None), Path(out).expanduser()
    recipe = Recipe(**evaluation.python_options(Recipe, options), data=Path(data), out=root, logger=logger)
    own = attack.bound if isinstance(attack, Attack) else None
    recipe = replace(recipe, budget=recipe.budget or str(own or DEFAULT_TRAINING_BUDGET))
    built = parts.build_attack(attack, recipe, SHORT_ATTACKS.get(attack) if isinstance(attack, str) else None)
    with folder.locked(root):
        return _finetune(model, {}, [built], recipe, root, Console(highlight=False, quiet=not recipe.progress))


def finetune_request(request: Request[Recipe], out: Path) -> None:
    if len(request.budgets) > 1:
        raise InputError("fine-tuning takes one budget")
    recipe, adapter_options = parts.with_model(request.options, request.model)
    recipe = replace(recipe, budget=(request.budgets or [DEFAULT_TRAINING_BUDGET])[0])
    group = request.groups["attack"]
    short = tuple(Choice(c.name, SHORT_ATTACKS.get(c.name.lower(), {}) | c.options, c.label) for c in group.choices)
    attacks = parts.build_attacks(Group(short, group.options), [recipe.budget or ""], recipe)
    _finetune(request.model.name, adapter_options, list(attacks.values()), recipe, out, Console(highlight=False))


def _finetune(
    model: object,
    model_options: Mapping[str, Any],
    attacks: Sequence[Attack],
    recipe: Recipe,
    out: Path,
    console: Console,
) -> Finetuned:
    main = folder.is_main_process()
    console.quiet |= not main
    launch.check_devices(recipe.devices)
    _protect(model, recipe, out)
    sets = division.read_sets(recipe)
    pixels = division.verified_apart(sets)
    victim = parts.build_victim(model, recipe, model_options)
    if not isinstance(victim, TrainableVictim):
        raise InputError(f"{type(victim).__name__} cannot be trained: it must be a TrainableVictim, with a loss")
    train, validation = (each.for_model(victim.classes, victim.box_type, recipe.class_map) for each in sets[:2])
    fitting = Fitting(victim, train, validation, attacks, Budget.parse(recipe.budget or ""), recipe, out)
    judge = parts.build_attack(recipe.test_attack, recipe)

    config = provenance.config(model, model_options, recipe) | {
        "attack": [each.described()["attack"] for each in attacks]
    }
    if main:
        labels = [provenance.labels(each) for each in (train, validation)]
        decisive = {name: value for name, value in config.items() if name not in _INCIDENTAL}
        key = provenance.hashed(
            decisive,
            pixels,
            labels,
            provenance.fingerprint(victim, model_options),
            provenance.code(model, *attacks, *victim.modules()),
        )
        folder.prepare(out, config, key, (*_MODELS, *_STAGES, _SUMMARY, folder.REPORT))

    def tested(stage: str, saved: Path | None = None) -> Results:
        # The model is built and the images are chosen already.
        settled = {"checkpoint": None, "classes": None, "resize": "model", "limit": None, "count_difficult": False}
        bench = Bench(victim, {}, Options.within(recipe, **settled, batch_size=1, out=out), sets[2])
        bench.config |= {name: config[name] for name in ("model", "checkpoint", "classes", "resize")}
        # Held-out images are no data set that a config could name. training.json lists them.
        bench.config |= {
            "data": config["test_data"] or "HELD OUT",
            "images": None,
            "split": None,
            "limit": recipe.val_limit,
        }
        if saved is not None and saved.is_dir():
            bench.config |= {"model": {"name": f"hf:{saved.absolute()}"}, "checkpoint": None}
        elif saved is not None:
            bench.config |= {"checkpoint": str(saved.absolute())}
        results = evaluation.run(bench, judge, out / stage)
        if results.failures and main:
            raise IncompleteRunError(results)
        return results

    before = tested("before")
    best = fitting.run(lambda line: console.print(Text(line)))
    path = victim.save_weights(out) if main else out / _MODELS[0]
    after = tested("after", path)
    warnings = [*best.warnings, *after.warnings.values()]
    if best.best.clean < recipe.clean_floor * best.history[0].clean:
        warnings.append(
            f"no round kept {recipe.clean_floor:.0%} of the clean mAP50, so the most accurate one was saved"
        )
    done = Finetuned(path, before, after, best.history, warnings)
    if main:
        _conclude(done, best.best, sets, out, console)
    return done


def _protect(model: object, recipe: Recipe, out: Path) -> None:
    # Where transformers and Ultralytics remember that a model object came from.
    origins = [getattr(model, name, None) for name in ("name_or_path", "ckpt_path")]
    sources = [recipe.checkpoint, model.partition(":")[2] if isinstance(model, str) else None, *origins]
    for source in map(Path, filter(None, sources)):
        if source.exists() and any(source.resolve().is_relative_to((out / name).resolve()) for name in _MODELS):
            raise InputError(f"the starting weights, {source}, lie where this run would save; choose another --out")


def _conclude(done: Finetuned, best: Round, sets: Sequence[Dataset], out: Path, console: Console) -> None:
    runs = [Run.read(results, stage) for stage, results in zip(_STAGES, (done.before, done.after), strict=True)]
    comparison = Comparison(runs, {})
    summary = {
        "model": done.path.name,
        "best_step": best.step,
        "history": [each._asdict() for each in done.history],
        "warnings": done.warnings,
        "validation_images": [record.name for record in sets[1].records],
        "test_images": [record.name for record in sets[2].records],
    }
    write_text(out / folder.REPORT, comparison_page(comparison))
    write_text(out / _SUMMARY, json.dumps(summary, indent=2) + "\n")
    for each in (*(out / stage for stage in _STAGES), out):
        folder.finish(each)

    heading = (
        f"{runs[1].attack} at {runs[1].budget}, on {runs[1]['images']} images that were neither trained nor chosen on"
    )
    console.print(Text(heading, style="bold"))
    print_table(comparison.table(), console)
    advice = "training can defeat one attack alone, so confirm with evaluate --attack worst-case"
    print_remarks([*comparison.notes(), advice], done.warnings, console)
    console.print(Text(f"The weights of step {best.step} are in {done.path}"), soft_wrap=True)
