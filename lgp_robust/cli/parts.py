"""From names and options to the attack, the data and the victim."""

import itertools
import pkgutil
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from lgp_robust.attacks import ATTACKS, Attack
from lgp_robust.cli.arguments import Choice, Group, checked
from lgp_robust.cli.options import MODEL_OPTIONS, Common, Inputs
from lgp_robust.data import Dataset, demo_dataset, read_dataset
from lgp_robust.data.tiling import OVERLAP, TILE
from lgp_robust.errors import InputError
from lgp_robust.victims import Victim, load_victim
from lgp_robust.victims.tiled import TiledVictim

T = TypeVar("T", bound=Inputs)


def attack_class(name: str) -> type[Attack]:
    if name.lower() in ATTACKS:
        return ATTACKS[name.lower()]
    try:
        found = pkgutil.resolve_name(name) if "." in name or ":" in name else None
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the attack {name}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Attack)):
        raise InputError(f"unknown attack {name!r}: choose {', '.join(ATTACKS)}, or an Attack's class path")
    return found


def build_attacks(group: Group, budgets: Sequence[str], options: Common) -> dict[str, Attack]:
    """Each attack at each budget, by the name of its folder. An option set for all goes to those that have it."""
    known = [{field.name for field in fields(attack_class(choice.name))} for choice in group.choices]
    nobodys = group.options.keys() - set().union(*known)
    attacks: dict[str, Attack] = {}
    wanted: Sequence[str | None] = budgets or (None,)
    for (choice, own), budget in itertools.product(zip(group.choices, known, strict=True), wanted):
        settings = choice.options | {name: value for name, value in group.options.items() if name in own | nobodys}
        attack = build_attack(choice.name, replace(options, budget=budget), settings)
        label = safe_name(choice.label or attack.name)
        label += "" if attack.bound is None else f"-{attack.bound.kind}{attack.bound.value:g}"
        if attacks.setdefault(label, attack) != attack:
            raise InputError(f"two attacks would share the folder {label}; give each a label")
    return attacks


def build_attack(attack: str | Attack, options: Common, settings: Mapping[str, Any] | None = None) -> Attack:
    given = {field.name: getattr(options, field.name, None) for field in fields(Attack)}
    shared: dict[str, Any] = {name: value for name, value in given.items() if value is not None and value is not False}
    if isinstance(attack, Attack):
        return replace(attack, **shared)
    if not isinstance(attack, str):
        raise InputError(f'attack must be a name such as "lgp" or an object such as LGP(), not {attack!r}')
    kind = attack_class(attack)
    return kind(**checked(kind, settings or {}, "--attack.") | shared)


def build_dataset(options: Inputs) -> Dataset:
    path = options.data or options.images
    if path is None:
        return demo_dataset()
    return read_dataset(path, images=options.images if options.data else None, split=options.split)


def by_label(models: Sequence[Choice]) -> dict[str, Choice]:
    """Models by the names of their folders: a label, or else the last part of the spec."""
    labels = [choice.label or Path(choice.name.partition(":")[2]).name.removesuffix(".py") for choice in models]
    labels = list(map(safe_name, labels))
    return {
        label if labels.count(label) == 1 else f"{label}-{place}": choice
        for place, (label, choice) in enumerate(zip(labels, models, strict=True), start=1)
    }


def safe_name(label: str) -> str:
    return re.sub(r"[^\w.+-]|^\.", "_", label) or "_"


def with_model(options: T, model: Choice) -> tuple[T, dict[str, Any]]:
    """The options with a model's own checkpoint, classes and the like in them, and those left for its adapter."""
    own = {name: value for name, value in model.options.items() if name in MODEL_OPTIONS}
    rest = {name: value for name, value in model.options.items() if name not in own}
    return replace(options, **checked(type(options), own, "--model.")), rest


def build_victim(model: object, options: Inputs, settings: Mapping[str, Any] | None = None) -> Victim:
    return load_victim(model, **{name: getattr(options, name) for name in MODEL_OPTIONS}, **settings or {})


def tiled(victim: Victim, dataset: Dataset, options: Common) -> Victim:
    """The victim, run tile by tile where the options ask for it or a DOTA scene is too large."""
    if options.tile == 0 or isinstance(victim, TiledVictim) or (options.tile is None and dataset.format != "dota"):
        return victim
    tile = options.tile or TILE
    overlap = tile * OVERLAP // TILE if options.tile_overlap is None else options.tile_overlap
    # A detector that resizes would shrink anything over a tile. One that doesn't is limited only by memory.
    whole_up_to = tile if options.tile or victim.resizes else 2 * tile
    if all(max(record.size) <= whole_up_to for record in dataset.records):
        return victim
    return TiledVictim(victim, tile, overlap, whole_up_to)
