"""Whether a run can be gated at all, and whether a baseline measures the same thing."""

from collections import Counter
from typing import Any

from lgp_robust.analysis.stored import Run
from lgp_robust.errors import InputError

# An attack that is merely still converging shows the same in both runs. These make the figure meaningless.
_MASKED = ("zero-gradient", "noise", "budget")
_SETTINGS = ("budget", "region", "unrounded", "only_classes", "only_objects", "jpeg")


def require_sound(run: Run) -> None:
    if not run["complete"] or run["failures"]:
        raise InputError(f"{run.name} is unfinished: {len(run['failures'])} images failed, and are in no figure")
    if run.attack in ("none", "noise"):
        raise InputError(f"{run.name} ran --attack {run.attack}, which says nothing about robustness")
    if run.budget is None:
        raise InputError(f"{run.name} has no budget, so its mAP cannot be held to a limit; use --budget psnr:55 or so")
    if run["adversarial"]["map50"] is None or not run["quality"]["changed"]:
        raise InputError(f"nothing was attacked in {run.name}")
    if run.attack == "worst-case" and not run["members"]:
        raise InputError(f"{run.name} ran worst-case outside evaluate, where masked gradients go unreported")
    if run["labels"] == "model":
        raise InputError(f"{run.name} has no labels: a model that finds less is scored on less, so it cannot be gated")
    if masked := [run["warnings"][kind] for kind in _MASKED if kind in run["warnings"]]:
        raise InputError(f"{run.name} shows signs of masked gradients, so its mAP is too high: {masked[0]}")


def paired_names(run: Run, baseline: Run) -> tuple[list[str], list[str]]:
    """Each one's names for the same images, in one order. Raises if they differ in data, attack or budget."""
    ours, theirs = _conditions(run), _conditions(baseline)
    if different := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
        shown = ["attack"] if "attack" in different else different
        listed = "; ".join(f"{key} is {ours.get(key)}, not {theirs.get(key)}" for key in shown)
        raise InputError(f"{run.name} differs from the baseline: {listed}. Make the baseline again with these options.")
    first, second = ({name: image["digest"] for name, image in each["per_image"].items()} for each in (run, baseline))
    if Counter(first.values()) != Counter(second.values()):
        shared = (Counter(first.values()) & Counter(second.values())).total()
        raise InputError(
            f"{run.name} differs from the baseline in its data: of its {len(first)} images and the baseline's "
            f"{len(second)}, {shared} have the same pixels and labels"
        )
    return sorted(first, key=lambda name: (first[name], name)), sorted(second, key=lambda name: (second[name], name))


def _conditions(run: Run) -> dict[str, Any]:
    """Everything but the model and the seed."""
    settings = run["settings"]
    return {
        "attack": run.attack,
        "the attack's version": run["attack_version"],
        **{f"attack.{key}": value for key, value in settings["attack"].items() if key not in ("name", "quick")},
        **{key: settings[key] for key in _SETTINGS},
        "max_detections": settings.get("max_detections") if run["ap_rule"] == "coco" else None,
        "ap_rule": run["ap_rule"],
        "starting from saved images": bool(settings["saved"]),
        "the number of objects aimed at": run["control"] and run["control"]["chosen"]["objects"],
    }
