"""What the reader of a result must know to interpret its figures."""

from lgp_robust.attacks import Attack
from lgp_robust.data import Dataset
from lgp_robust.results import Results
from lgp_robust.victims import Victim
from lgp_robust.victims.tiled import TiledVictim


def notes_on(victim: Victim, dataset: Dataset, attack: Attack, results: Results) -> tuple[str, ...]:
    found = list(dataset.notes)
    if results.failures:
        found.append(f"INCOMPLETE: {len(results.failures)} images failed, and are in none of these figures")
    if results.labels == "model":
        found.append(
            f"the images have no labels, so the model's clean detections at score {results.threshold:g} or more "
            "stand in for them: clean mAP is near 1 by construction, and attacked mAP is agreement with them"
        )
    if attack.unrounded:
        found.append("images were scored UNROUNDED, as in the paper; no file can hold them, and rounding may undo them")
    if quality := results.settings["jpeg"]:
        found.append(f"clean and attacked images were scored after JPEG at quality {quality}; distortion is before it")
    if isinstance(victim, TiledVictim):
        found.append(f"images over {victim.whole_up_to} px were run in {victim.tile} px tiles, and scored whole")
    if crowded := _crowded(victim, dataset):
        found.append(
            f"{crowded} images have more objects than the detector's cap of {victim.max_detections} detections, "
            "so it cannot find them all even when clean; raise its cap, or use a smaller --tile"
        )
    if results.nothing_to_attack:
        found.append(f"{results.nothing_to_attack} images have no object to attack, and were scored as they are")
    if results.clean.objects and not results.clean.found:
        found.append(
            f"no object is found at score {results.threshold:g} even in the clean images, so these figures say "
            "little about robustness; check the weights, the class order and --threshold"
        )
    if results.quality.missing:
        lacking = ", ".join(f"{name} for {count}" for name, count in results.quality.missing.items())
        found.append(f"some images are too small or too flat for a quality figure: {lacking}")
    if results.quality.fid is not None and results.images < 2048:
        found.append("FID is biased upwards below 2,048 images, so compare it only between runs of one size")
    if attack.bound is None and attack.name != "none" and results.quality.changed:
        found.append("without --budget the distortion depends on the model, so mAP alone cannot rank two models")
    return tuple(found)


def _crowded(victim: Victim, dataset: Dataset) -> int:
    """How many images hold more objects, in one view of the detector, than it may report."""
    if victim.max_detections is None:
        return 0
    counts = (
        victim.most_objects_per_view(record.objects, record.size)
        if isinstance(victim, TiledVictim)
        else len(record.objects)
        for record in dataset.records
        if record.objects is not None and len(record.objects) > victim.max_detections
    )
    return sum(count > victim.max_detections for count in counts)
