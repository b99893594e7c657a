"""The closing table."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lgp_robust.results.record import Accuracy, Results

_RULES = {"coco": "COCO, 101-point", "dota": "DOTA, 11-point"}


def print_results(results: Results, console: Console) -> None:
    attack = results.settings["attack"]
    budget = results.settings["budget"] or "no budget"
    title = f"{attack['name']} ({budget}) against {results.settings['model']['name']}, {results.images} images"
    # Text rather than markup, because names come from the user.
    console.print(Text(title, style="bold"))
    console.print(_accuracy_table(results))
    console.print(_attack_table(results))
    for note in results.notes:
        console.print(Text(f"Note: {note}", style="yellow"))


def _accuracy_table(results: Results) -> Table:
    table = Table("Detector", "clean", "attacked", box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify = "right"
    before, after = (_accuracy_rows(each, results) for each in (results.clean, results.adversarial))
    for name, value in before.items():
        table.add_row(name, value, after[name], style="bold" if name.startswith("mAP50 (") else None)
    return table


def _accuracy_rows(accuracy: Accuracy, results: Results) -> dict[str, str]:
    sizes = accuracy.map_small, accuracy.map_medium, accuracy.map_large
    exact = {"mAP50, all-point": _figure(accuracy.map50_all_point, ".3f")} if results.ap_rule == "dota" else {}
    return {
        f"mAP50 ({_RULES[results.ap_rule]})": _figure(accuracy.map50, ".3f"),
        **exact,
        "mAP75": _figure(accuracy.map75, ".3f"),
        "mAP": _figure(accuracy.map, ".3f"),
        "mAP small / medium / large": " / ".join(_figure(each, ".2f") for each in sizes),
        f"Objects found at score {results.threshold:g}": f"{accuracy.found} of {accuracy.objects}",
        "Objects boxed as any class": _figure(accuracy.boxed_share, ".0%"),
        f"Detections at score {results.threshold:g}": str(accuracy.detections),
        "Detections invented": _figure(accuracy.invented_share, ".0%"),
        "N75": str(accuracy.n75),
    }


def _attack_table(results: Results) -> Table:
    quality, cost = results.quality, results.cost
    rows = {
        "Found objects hidden": _figure(results.hidden_share, ".0%"),
        "Images changed": f"{quality.changed} of {results.images}",
        "PSNR / PSNR-B, dB": f"{_figure(quality.psnr, '.1f')} / {_figure(quality.psnr_b, '.1f')}",
        "IW-SSIM": _figure(quality.iw_ssim, ".4f"),
        **({} if quality.fid is None else {f"FID ({results.settings['fid']} weights)": f"{quality.fid:.2f}"}),
        "L-inf / L2, grey levels": f"{quality.linf} / {_figure(quality.l2, '.0f')}",
        "Energy on objects / their area": (
            f"{_figure(quality.energy_on_objects, '.0%')} / {_figure(quality.area_of_objects, '.0%')}"
        ),
        "Targets per image (N_T)": _figure(cost.targets_per_image, ".1f"),
        "Passes per image": _figure(cost.passes_per_image, ".1f"),
        "Seconds per image": _figure(cost.seconds_per_image, ".2f"),
    }
    table = Table("Attack", "", box=box.SIMPLE_HEAD)
    table.columns[1].justify = "right"
    for row in rows.items():
        table.add_row(*row)
    return table


def _figure(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
