"""Fine-tuning's three sets of images: to train on, to choose the best round on, and to report on."""

from collections.abc import Sequence
from pathlib import Path

from lgp_robust.cli.recipe import Recipe
from lgp_robust.data import Dataset, read_dataset
from lgp_robust.errors import InputError
from lgp_robust.training.holdout import divided


def read_sets(recipe: Recipe) -> tuple[Dataset, Dataset, Dataset]:
    if recipe.data is None:
        raise InputError("fine-tuning needs labelled --data")
    train = read_dataset(recipe.data, images=recipe.images, split=recipe.split or _training_split(recipe.data))
    _require_labels(train, recipe.data)
    if recipe.val_data or recipe.val_split:
        validation = read_dataset(recipe.val_data or recipe.data, split=recipe.val_split)
        _require_labels(validation, recipe.val_data or recipe.data)
    else:
        train, validation = divided(train, recipe.hold_out)
    validation, test = (validation, read_dataset(recipe.test_data)) if recipe.test_data else divided(validation, 0.5)
    sets = train.limited(recipe.limit), validation.limited(recipe.val_limit), test.limited(recipe.val_limit)
    train, validation, test = (each.counting_difficult() if recipe.count_difficult else each for each in sets)
    return train, validation, test


def verified_apart(sets: Sequence[Dataset]) -> list[dict[str, str]]:
    """Each set's pixel hashes by name. Raises if an image cannot be read, or is in two of them."""
    pixels = [{name: digest.hexdigest() for name, digest in each.verify().items()} for each in sets]
    train, validation, test = (set(each.values()) for each in pixels)
    if shared := train & (validation | test):
        raise InputError(f"{len(shared)} of the validation or test images are training images too")
    if shared := validation & test:
        raise InputError(f"{len(shared)} of the test images are validation images too, which choose the best round")
    return pixels


def _require_labels(dataset: Dataset, path: Path) -> None:
    if not dataset.labelled:
        raise InputError(f"fine-tuning needs labels, and {path} has none")


def _training_split(data: Path) -> str | None:
    """A YOLO data set would otherwise give its validation images."""
    is_yolo = data.suffix.lower() in (".yaml", ".yml") or (data / "data.yaml").is_file()
    return "train" if is_yolo else None
