"""The paper's experiments, from the shipped configs, on the detectors that have real weights here.

    python -m benchmarks.paper detr|oriented-rcnn [--images 6] [--only table1 table3 ...]

An attack that several experiments share runs once. Finished images are kept under --out, so a larger --images
adds to an earlier run.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks import common
from lgp_robust.attacks import Attack
from lgp_robust.cli import parts, provenance
from lgp_robust.cli.arguments import parse
from lgp_robust.cli.bench import Bench
from lgp_robust.cli.options import Options
from lgp_robust.report.figures import figure
from lgp_robust.results import Results
from lgp_robust.victims import load_victim

EXPERIMENTS = {
    "table1": "paper/table1-{data}",
    "table3": "paper/table3-{data}",
    "table6": "paper/table6",
    "foreground-scale": "paper/foreground-scale",
    "equal-passes": "equal-passes",
}


DETECTORS = {
    "detr": lambda: (load_victim(common.DETR, resize="none"), common.held_out_coco(), "coco"),
    "oriented-rcnn": lambda: (common.oriented_rcnn(), common.small_dota(), "dota"),
}


def attacks_of(config: str) -> dict[str, Attack]:
    request = parse("evaluate", "", ["--config", config], Options, {"model": None, "attack": None})
    return parts.build_attacks(request.groups["attack"], request.budgets, replace(request.options, fid=None))


def row(label: str, results: Results) -> dict[str, str]:
    quality, attacked = results.quality, results.adversarial
    return {
        "attack": label,
        "mAP50": figure(attacked.map50),
        "all-point": figure(attacked.map50_all_point),
        "N75": str(attacked.n75),
        "PSNR": figure(quality.psnr, ".1f"),
        "PSNR-B": figure(quality.psnr_b, ".1f"),
        "100 (1 - IW-SSIM)": figure(quality.iw_ssim and 100 * (1 - quality.iw_ssim), ".2f"),
        "energy on objects": figure(quality.energy_on_objects, ".0%"),
        "N_T": figure(results.cost.targets_per_image, ".0f"),
        "passes": figure(results.cost.passes_per_image, ".1f"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("detector", choices=DETECTORS)
    parser.add_argument("--images", type=int, default=6)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    arguments = parser.parse_args()

    victim, dataset, data = DETECTORS[arguments.detector]()
    bench = Bench(victim, {}, Options(limit=arguments.images, progress=False), dataset)
    for name in arguments.only:
        rows = []
        for label, attack in attacks_of(EXPERIMENTS[name].format(data=data)).items():
            if attack.refusal(victim) is None:
                key = provenance.hashed(bench.fingerprint, attack.described(), attack.version)[:16]
                records = bench.score(attack, label, journal=arguments.out / arguments.detector / key)
                results = bench.scoring.results(records, attack)
                if results.failures:
                    raise SystemExit(f"{label}: {results.failures}")
                rows.append(row(label, results))
        clean = results.clean
        print(f"\n{name}: {results.images} images, {clean.objects} objects, mAP50 {clean.map50:.3f}, N75 {clean.n75}")
        common.print_table(rows)


if __name__ == "__main__":
    main()
