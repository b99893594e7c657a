"""From names and options to the attack, the data and the victim."""

import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lgp_robust.attacks import ATTACKS, Attack
from lgp_robust.cli.arguments import checked
from lgp_robust.cli.options import Options
from lgp_robust.data import Dataset, demo_dataset, read_dataset
from lgp_robust.data.tiling import OVERLAP, TILE
from lgp_robust.errors import InputError
from lgp_robust.victims import Victim, load_victim
from lgp_robust.victims.tiled import TiledVictim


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


def attack_name(attack: Attack) -> str:
    """What ``attack_class`` takes to find this attack again."""
    kind = type(attack)
    return attack.name if ATTACKS.get(attack.name) is kind else f"{kind.__module__}.{kind.__qualname__}"


def build_attack(attack: str | Attack, options: Options, settings: Mapping[str, Any] | None = None) -> Attack:
    shared: dict[str, Any] = {
        name: value for name in ("budget", "seed") if (value := getattr(options, name)) is not None
    }
    if isinstance(attack, Attack):
        return replace(attack, **shared)
    if not isinstance(attack, str):
        raise InputError(f'attack must be a name such as "lgp" or an object such as LGP(), not {attack!r}')
    kind = attack_class(attack)
    return kind(**checked(kind, settings or {}, "--attack.") | shared)


def build_dataset(options: Options) -> Dataset:
    path = options.data or options.images
    if path is None:
        return demo_dataset()
    return read_dataset(path, images=options.images if options.data else None, split=options.split)


def build_victim(model: object, options: Options, settings: Mapping[str, Any] | None = None) -> Victim:
    shared: dict[str, Any] = {
        name: getattr(options, name) for name in ("checkpoint", "classes", "resize", "trust_checkpoint")
    }
    if clash := shared.keys() & (settings or {}).keys():
        raise InputError(f"--model.{min(clash)} is spelled --{min(clash).replace('_', '-')}")
    return load_victim(model, **shared, **settings or {})


def tiled(victim: Victim, dataset: Dataset, options: Options) -> Victim:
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
