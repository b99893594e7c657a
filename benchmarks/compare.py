"""Attacks side by side on held-out images: strength against distortion, and against time.

The attacks take turns on each batch, so a machine that drifts in speed treats them alike.

    python -m benchmarks.compare [--scenario detr] [--images 48] [--batch-size 1] [--only lgp-fast floor]
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from tqdm import tqdm

from benchmarks import common, dense
from benchmarks.peers import ArtPgd, Floor
from lgp_robust import DetectionDataModule, RobustnessModule
from lgp_robust.attacks import LGP, Attack, LGPFast
from lgp_robust.attacks.baselines import PGD
from lgp_robust.data import Dataset
from lgp_robust.results import Results
from lgp_robust.structures import Sample
from lgp_robust.victims import Victim, load_victim

OURS = {"lgp": LGP(), "lgp-fast": LGPFast()}
SCENARIOS = {
    "detr": lambda: (
        load_victim(common.DETR, resize="none"),
        common.held_out_coco(),
        {"floor": Floor(), "art-pgd": ArtPgd(), **OURS, "lgp-fast-25": LGPFast(steps=25)},
    ),
    "detr-resized": lambda: (load_victim(common.DETR), common.held_out_coco(), OURS),
    "oriented-rcnn": lambda: (common.oriented_rcnn(), common.small_dota(), OURS),
    "fcos": lambda: (dense.fcos(dense.CHECKPOINT), common.small_dota(), OURS),
    "pgd": lambda: (
        load_victim(common.DETR, resize="none"),
        common.held_out_coco(),
        {"art-pgd": ArtPgd(), "pgd": PGD(budget="linf:4", steps=20, step_size=0.5)},
    ),
}


def measure(victim: Victim, dataset: Dataset, attacks: dict[str, Attack], batch_size: int) -> dict[str, Results]:
    boards = {name: RobustnessModule(victim, scored=dataset.scored).scoreboard for name in attacks}
    for number, batch in enumerate(tqdm(DetectionDataModule(dataset, batch_size).test_dataloader())):
        samples = batch.to(common.DEVICE).samples
        images, targets = [sample.image for sample in samples], [sample.objects for sample in samples]
        clean = victim.detect(images)
        for name, attack in attacks.items():
            if number == 0 and name in ("floor", "lgp-fast"):
                attack.run(victim, images, targets)  # warms up the kernels
            outcomes = attack.run(victim, images, targets)
            attacked = clean if name == "floor" else victim.detect([outcome.image for outcome in outcomes])
            for sample, outcome, *found in zip(samples, outcomes, clean, attacked, strict=True):
                result = Sample(sample.name, outcome.image, sample.objects, clean=sample.image, cost=outcome.cost)
                boards[name].update(sample.name, boards[name].measure(result, *found))
    return {name: board.summary() for name, board in boards.items()}


def row(name: str, results: Results, floor: Results | None) -> dict[str, str]:
    accuracy, seconds = results.adversarial, results.cost.seconds_per_image
    return {
        "attack": name,
        "mAP50": f"{accuracy.map50:.3f}",
        "all-point": f"{accuracy.map50_all_point:.3f}",
        "boxed": f"{accuracy.boxed_share:.1%}",
        "detections": str(accuracy.detections),
        "PSNR": "" if results.quality.psnr is None else f"{results.quality.psnr:.1f}",
        "passes": f"{results.cost.passes_per_image:.1f}",
        "s / image": f"{seconds:.2f}",
        **({} if floor is None else {"floor passes": f"{seconds / floor.cost.seconds_per_image:.1f}"}),
    }


def draw(all_results: dict[str, Results], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for name, results in all_results.items():
        if results.quality.psnr is not None:
            left.plot(results.quality.psnr, results.adversarial.map50, "o", markersize=9, label=name)
            right.plot(results.cost.seconds_per_image, results.adversarial.map50, "o", markersize=9)
    left.set(xlabel="PSNR, dB (right is less distortion)", ylabel="attacked mAP50 (lower is stronger)")
    right.set(xlabel="seconds per image")
    left.set_ylim(bottom=0)
    right.set_xlim(left=0)
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scenario", choices=SCENARIOS, default="detr")
    parser.add_argument("--images", type=int, default=48)
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--only", nargs="+", metavar="ATTACK")
    parser.add_argument("--out", type=Path, default=Path("runs/compare"))
    arguments = parser.parse_args()

    victim, dataset, attacks = SCENARIOS[arguments.scenario]()
    if unknown := set(arguments.only or ()) - attacks.keys():
        parser.error(f"this scenario has {', '.join(attacks)}, not {', '.join(unknown)}")
    attacks = {name: attack for name, attack in attacks.items() if name in (arguments.only or attacks)}
    dataset = dataset.limited(arguments.images).for_model(victim.classes, victim.box_type)
    all_results = measure(victim.to(common.DEVICE), dataset, attacks, arguments.batch_size)

    out = arguments.out / arguments.scenario
    out.mkdir(parents=True, exist_ok=True)
    for name, results in all_results.items():
        results.save(out / f"{name}.json")
    draw(all_results, out / "strength.png")
    clean = results.clean
    print(f"{arguments.scenario}, {results.images} images, {clean.objects} objects. {common.hardware()}")
    print(f"clean: mAP50 {clean.map50:.3f}, {clean.boxed_share:.1%} boxed, {clean.detections} detections\n")
    common.print_table([row(name, each, all_results.get("floor")) for name, each in all_results.items()])


if __name__ == "__main__":
    main()
