"""Setting data aside, by scene, so that no tile's neighbour is trained on."""

from lgp_robust.data import Dataset
from lgp_robust.data.dataset import name_hash
from lgp_robust.errors import InputError
from lgp_robust.scenes import scene_of


def divided(dataset: Dataset, share: float) -> tuple[Dataset, Dataset]:
    """The rest, and about this share of the scenes that have objects. It depends on the names alone."""
    useful = {scene_of(each.name) for each in dataset.records if each.objects and len(each.objects.counted())}
    if len(useful) < 2:
        raise InputError("there are too few labelled scenes to hold some out; give --val-data and --test-data")
    # Salted, or the part set aside would be the very images that --limit picks.
    ranked = sorted(useful, key=lambda scene: name_hash(f"{share}/{scene}"))
    aside = set(ranked[: min(max(round(share * len(ranked)), 2 if share < 0.5 else 1), len(ranked) - 1)])
    names = {each.name for each in dataset.records if scene_of(each.name) in aside}
    return dataset.named({each.name for each in dataset.records} - names), dataset.named(names)
