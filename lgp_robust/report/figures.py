"""A run's figures as labelled text, the same in the terminal and on a page."""

from typing import Any

from lgp_robust.analysis.stored import Run

Table = list[list[str]]

_RULES = {"coco": "COCO, 101-point", "dota": "DOTA, 11-point"}


def figure(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def title(run: Run) -> str:
    return f"{run.attack} ({run.budget or 'no budget'}) against {run.model}, {run['images']} images"


def tables(run: Run) -> list[Table]:
    """Each begins with its heading."""
    before, after = (_accuracy(run[part], run) for part in ("clean", "adversarial"))
    found = [
        [["Detector", "clean", "attacked"], *([name, value, after[name]] for name, value in before.items())],
        [["Attack", ""], *map(list, _attack(run).items())],
    ]
    if control := run["control"]:
        rows = ([name, *map(str, group.values())] for name, group in control.items())
        found.append([["Objects", "all", "found when clean", "of those, hidden"], *rows])
    if members := run["members"]:
        rows = ([name, figure(own["map50"]), str(own["images"]), str(own["chosen"])] for name, own in members.items())
        found.append([["Member", "mAP50 alone", "images tried", "images kept"], *rows])
    return found


def _accuracy(accuracy: dict[str, Any], run: Run) -> dict[str, str]:
    exact = {"mAP50, all-point": figure(accuracy["map50_all_point"])} if run["ap_rule"] == "dota" else {}
    sizes = (figure(accuracy[f"map_{size}"], ".2f") for size in ("small", "medium", "large"))
    return {
        f"mAP50 ({_RULES[run['ap_rule']]})": figure(accuracy["map50"]),
        **exact,
        "mAP75": figure(accuracy["map75"]),
        "mAP": figure(accuracy["map"]),
        "mAP small / medium / large": " / ".join(sizes),
        f"Objects found at score {run['threshold']:g}": f"{accuracy['found']} of {accuracy['objects']}",
        "Objects boxed as any class": figure(accuracy["boxed_share"], ".0%"),
        f"Detections at score {run['threshold']:g}": str(accuracy["detections"]),
        "Detections invented": figure(accuracy["invented_share"], ".0%"),
        "N75": str(accuracy["n75"]),
    }


def _attack(run: Run) -> dict[str, str]:
    quality, cost = run["quality"], run["cost"]
    return {
        "Found objects hidden": figure(run["hidden_share"], ".0%"),
        "Images changed": f"{quality['changed']} of {run['images']}",
        "PSNR / PSNR-B, dB": f"{figure(quality['psnr'], '.1f')} / {figure(quality['psnr_b'], '.1f')}",
        "IW-SSIM": figure(quality["iw_ssim"], ".4f"),
        **({} if quality["fid"] is None else {f"FID ({run['settings'].get('fid')} weights)": f"{quality['fid']:.2f}"}),
        "L-inf / L2, grey levels": f"{quality['linf']} / {figure(quality['l2'], '.0f')}",
        "Energy on objects / their area": (
            f"{figure(quality['energy_on_objects'], '.0%')} / {figure(quality['area_of_objects'], '.0%')}"
        ),
        "Targets per image (N_T)": figure(cost["targets_per_image"], ".1f"),
        "Passes per image": figure(cost["passes_per_image"], ".1f"),
        "Seconds per image": figure(cost["seconds_per_image"], ".2f"),
    }
