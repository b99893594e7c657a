"""Does the attack work on every supported architecture, and not only run?

Each shrunken model of the contract suite is fitted to a few real images until it detects them, then attacked
with default settings. The figures test adapters and attacks; they say nothing about any published model.
The mAP50 with every object painted grey is a control: that much a model reports from memory of the picture.

    python -m benchmarks.architectures fit [NAME_PART ...]
    python -m benchmarks.architectures attack [NAME_PART ...] [--attack lgp lgp-fast]
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.io import write_png
from torchvision.transforms.functional import resized_crop

import lgp_robust
from benchmarks.common import assets
from lgp_robust.boxes import HORIZONTAL, ROTATED, BoxType
from lgp_robust.data import Dataset, Record, read_dataset
from lgp_robust.errors import LgpRobustError
from lgp_robust.metrics import MeanAveragePrecision
from lgp_robust.structures import Objects, from_bytes
from lgp_robust.victims import TrainableVictim, Victim
from tests import zoo

FOLDER = Path("runs/architectures")
SIDE = 160
IMAGES = 4
SOURCES = {
    HORIZONTAL: ("COCO", "coco_train/annotations.json", ("person", "bowl", "dog")),
    ROTATED: ("DOTA", "dota/train", ("plane", "ship", "tennis-court")),
}
# A crop is this many times as wide as the object at its centre.
_CROP_PER_OBJECT = {HORIZONTAL: 2.0, ROTATED: 3.0}
_SMALLEST_SIDE = 14
_LEARNING_RATE = 1e-3
_WARM_UP = 20
_STEPS_WITH_BATCH_STATISTICS = 75
_STEPS_BETWEEN_CHECKS = 25
# Fitted means this mAP50 from confident detections alone, so that a slight dent in the scores hides nothing.
_FITTED, _CONFIDENT = 0.95, 0.4
# It also means at most this mAP50 once the objects are painted grey. A plain DETR takes thousands of steps to
# learn that, so after a while it may memorise the pictures instead.
_BLIND = 0.1
_REMOVED_SHARE = 0.3
_STEPS_WITH_REMOVALS = 450


@cache
def scenes(box_type: BoxType) -> Dataset:
    """A few small crops of real images, each from another file, with the classes taking turns."""
    title, path, classes = SOURCES[box_type]
    source = read_dataset(assets() / "data" / path)
    labels = torch.tensor([classes.index(name) if name in classes else -1 for name in source.classes])
    unused = sorted(source.records, key=lambda record: record.name)
    FOLDER.mkdir(parents=True, exist_ok=True)
    records = []
    for index in range(IMAGES):
        record, image, objects = next(
            (record, *crop) for record in unused for crop in _crops(record, labels, index % len(classes))
        )
        unused = [other for other in unused if other is not record]
        file = FOLDER / f"{title}-{index}.png"
        write_png(image, str(file))
        records.append(Record(file.name, file, (SIDE, SIDE), objects))
    return replace(source, classes=classes, records=tuple(records), notes=(), scored=tuple(range(len(classes))))


def _crops(record: Record, labels: Tensor, label: int) -> Iterator[tuple[Tensor, Objects]]:
    """Squares around objects of one class that hold two to four whole objects, none tiny and none cut."""
    assert record.objects is not None
    objects = record.objects[labels[record.objects.labels] >= 0]
    box_type = objects.box_type
    for box in objects.boxes[labels[objects.labels] == label]:
        side = min(int(box_type.sizes(box).max() * _CROP_PER_OBJECT[box_type]), *record.size)
        corner = (box_type.centres(box) - side / 2).clamp(min=0).minimum(torch.tensor(record.size[::-1]) - side)
        left, top = corner.long().tolist()
        boxes = box_type.rescale(box_type.translate(objects.boxes, -left, -top), SIDE / side, SIDE / side)
        hulls = box_type.hulls(boxes)
        shown = HORIZONTAL.areas(hulls.clamp(0, SIDE)) / HORIZONTAL.areas(hulls)
        seen = shown > 0
        whole = (shown > 0.95) & (box_type.sizes(boxes).amin(1) >= _SMALLEST_SIDE) & ~objects.ignored
        # NMS would drop one of two objects that overlap.
        apart = (box_type.pairwise_iou(boxes[seen], boxes[seen]).triu(1) < 0.1).all()
        if 2 <= seen.sum() <= 4 and whole[seen].all() and apart:
            image = resized_crop(record.load(), top, left, side, side, [SIDE, SIDE])
            yield image, Objects.of(boxes[seen], labels[objects.labels[seen]])


def build(name: str) -> tuple[TrainableVictim, Dataset]:
    """An untrained model, and the scenes for its kind of box."""
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        victim = zoo.models()[name](Path(folder), SOURCES[HORIZONTAL][2], "none").victim
    assert isinstance(victim, TrainableVictim)
    data = scenes(victim.box_type)
    victim.classes = data.classes
    return victim.eval(), data


def fit(name: str, most_steps: int) -> str:
    victim, data = build(name)
    images = [from_bytes(record.load()) for record in data.records]
    targets = [record.objects for record in data.records if record.objects is not None]
    parameters = [parameter for parameter in victim.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, _LEARNING_RATE, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARM_UP, 1 - step / most_steps)
    )
    norms = [module for module in victim.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    for step in range(1, most_steps + 1):
        # The later steps fit the network as it is evaluated, with its statistics fixed.
        for norm in norms:
            norm.training, norm.momentum = step <= _STEPS_WITH_BATCH_STATISTICS, 0.5
        optimizer.zero_grad()
        share = _REMOVED_SHARE if step < _STEPS_WITH_REMOVALS else 0.0
        batch = [_with_some_removed(*pair, share) for pair in zip(images, targets, strict=True)]
        victim.loss(*zip(*batch, strict=True)).total.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()
        if step % _STEPS_BETWEEN_CHECKS == 0 or step == most_steps:
            confident = _map50(victim, images, targets, _CONFIDENT)
            painted = _map50(victim, [_painted(*pair) for pair in zip(images, targets, strict=True)], targets)
            if confident >= _FITTED and (painted <= _BLIND or not share):
                break
    torch.save({"weights": victim.state_dict(), "steps": step, "painted": painted}, FOLDER / f"{name}.pt")
    return f"{name}: {step} steps, mAP50 {100 * confident:.1f} when confident, {100 * painted:.1f} painted out"


def _painted(image: Tensor, objects: Objects, paint: Tensor | float = 0.5) -> Tensor:
    return torch.where(objects.box_type.mask(objects.boxes, (SIDE, SIDE)), paint, image)


def _with_some_removed(image: Tensor, objects: Objects, share: float) -> tuple[Tensor, Objects]:
    """Without this, a network learns each picture's layout, and reports objects that are no longer there."""
    removed = torch.rand(len(objects)) < share
    elsewhere = image.flip(1).roll(torch.randint(SIDE, (2,)).tolist(), (1, 2))
    paint = elsewhere.lerp(torch.rand(3, 1, 1), torch.rand(()))
    return _painted(image, objects[removed], paint), objects[~removed]


def _map50(victim: Victim, images: list[Tensor], targets: list[Objects], threshold: float = 0.0) -> float:
    metric = MeanAveragePrecision(victim.classes, "coco" if victim.box_type is HORIZONTAL else "dota")
    metric.update([found.confident(threshold) for found in victim.detect(images)], targets)
    return metric.summary().map50 or 0.0


def attack(name: str, attacks: Sequence[str]) -> str:
    path = FOLDER / f"{name}.pt"
    if not path.is_file():
        raise SystemExit(f"{name} has no weights yet: run `python -m benchmarks.architectures fit {name}`")
    victim, data = build(name)
    fitted = torch.load(path)
    victim.load_state_dict(fitted["weights"])
    runs = [lgp_robust.evaluate(victim, data, attack=each, progress=False) for each in attacks]
    cells = [name, f"{100 * runs[0].clean.map50:.1f}", f"{100 * fitted['painted']:.1f}"]
    for run in runs:
        psnr = "unchanged" if run.quality.psnr is None else f"{run.quality.psnr:.1f}"
        cells += [f"{100 * run.adversarial.map50:.1f}", psnr, f"{run.cost.passes_per_image:.0f}"]
    return _row([*cells, f"shrunken, {fitted['steps']} steps on {IMAGES} {SOURCES[data.box_type][0]} crops"])


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stage", choices=["fit", "attack"])
    parser.add_argument("names", nargs="*", help="only models whose name holds one of these")
    parser.add_argument("--attack", nargs="+", default=["lgp"], dest="attacks")
    parser.add_argument("--steps", type=int, default=1500, help="the most that a fit may take")
    arguments = parser.parse_args()
    names = [name for name in zoo.models() if any(part in name for part in arguments.names or [""])]
    if not names:
        parser.error(f"no such model; there are {', '.join(zoo.models())}")

    if arguments.stage == "attack":
        columns = [f"{each} {what}" for each in arguments.attacks for what in ("mAP50", "PSNR", "passes")]
        print(
            _row(["model", "clean mAP50", "objects painted out", *columns, "weights"]),
            _row(["---"] * (len(columns) + 4)),
            sep="\n",
        )
    failed = False
    for name in names:
        try:
            line = fit(name, arguments.steps) if arguments.stage == "fit" else attack(name, arguments.attacks)
        except LgpRobustError as error:
            failed, line = True, _row([name, f"failed: {' '.join(str(error).split())}"])
        print(line, flush=True)
    sys.exit(2 if failed else 0)


if __name__ == "__main__":
    main()
