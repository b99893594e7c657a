"""The time and memory that go to anything but the detector.

python -m benchmarks.overhead [step] [run] [memory] [metrics] [reading]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torchvision
from torch import Tensor

import lgp_robust
from benchmarks import common
from lgp_robust import LGP, LGPFast, load_victim
from lgp_robust.boxes import HORIZONTAL
from lgp_robust.data import read_dataset
from lgp_robust.metrics import Blinding, MeanAveragePrecision
from lgp_robust.structures import Detections, Objects, from_bytes
from lgp_robust.victims import Victim

# In KiB. Linux's own record of the peak: getrusage would report this parent's, which a child inherits.
PEAK = 'open("/proc/self/status").read().split("VmHWM:")[1].split()[0]'


class Stopwatch:
    """Seconds spent in a victim's calls and, by hooks on their outputs and inputs, in their backward passes."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._entered = 0.0

    @contextmanager
    def watching(self, victim: Victim) -> Iterator[None]:
        names = [name for name in ("forward", "refine", "infer") if hasattr(victim, name)]
        for name in names:
            setattr(victim, name, self._timed(getattr(victim, name)))
        yield
        for name in names:
            delattr(victim, name)

    def _timed(self, call):
        def timed(images: Tensor, *rest):
            start = time.perf_counter()
            outputs = call(images, *rest)
            self.seconds += time.perf_counter() - start
            if images.requires_grad:
                # The detector's backward pass begins when the last of its outputs has its gradient.
                parts = [part for found in outputs for part in (found.boxes, found.logits)]
                torch.autograd.graph.register_multi_grad_hook(parts, self._enter)
                images.register_hook(self._leave)
            return outputs

        return timed

    def _enter(self, _) -> None:
        self._entered = time.perf_counter()

    def _leave(self, _) -> None:
        self.seconds += time.perf_counter() - self._entered


def crowded_tile(victim: Victim) -> tuple[Tensor, Objects]:
    """A 1024 px tile of a harbour, with about 500 ships."""
    dataset = read_dataset(common.assets() / "data/dota/scenes").for_model(victim.classes, victim.box_type)
    record = max(dataset.records, key=lambda each: len(each.objects))
    inside = (record.objects.box_type.centres(record.objects.boxes) < 1024).all(1)
    return from_bytes(record.load()[:, :1024, :1024]), Objects.of(
        record.objects.boxes[inside], record.objects.labels[inside]
    )


def step_cases() -> Iterator[tuple[str, Victim, Tensor, Objects]]:
    detr = load_victim(common.DETR, resize="none")
    records = common.held_out_coco().limited(9).for_model(detr.classes, HORIZONTAL).records
    record = sorted(records, key=lambda each: len(each.objects))[-2]
    yield "DETR", detr, from_bytes(record.load()), record.objects

    oriented = common.oriented_rcnn()
    image, objects = crowded_tile(oriented)
    yield "Oriented R-CNN", oriented, image, objects

    # Time does not depend on weights, but pairs do: these keep every candidate above the threshold.
    retinanet = torchvision.models.detection.retinanet_resnet50_fpn(weights_backbone=None, num_classes=16)
    retinanet.head.classification_head.cls_logits.bias.data.fill_(-1)
    dense = load_victim(retinanet, classes=oriented.classes, resize="none")
    yield (
        "RetinaNet R50, untrained",
        dense,
        image,
        Objects.of(objects.box_type.hulls(objects.boxes), objects.labels),
    )


def step() -> None:
    rows = []
    for name, victim, image, objects in step_cases():
        with torch.no_grad():
            candidates = len(victim.candidates([image])[0])
        LGPFast(steps=2, overtime=1)(victim, [image], [objects])
        for attack in (LGP(steps=10), LGPFast(steps=10, overtime=1)):
            with (watch := Stopwatch()).watching(victim):
                cost = attack.run(victim, [image], [objects])[0].cost
            rows.append(
                {
                    "detector": name,
                    "objects": str(len(objects)),
                    "candidates": str(candidates),
                    "attack": attack.name,
                    "ms / step": f"{1000 * cost.seconds / cost.passes:.0f}",
                    "outside the detector": f"{1 - watch.seconds / cost.seconds:.1%}",
                }
            )
    common.print_table(rows)


def run() -> None:
    victim, data = load_victim(common.DETR, resize="none"), common.held_out_coco().limited(16)
    lgp_robust.evaluate(victim, data, "lgp-fast", limit=1, progress=False)  # imports and warms up
    with tempfile.TemporaryDirectory() as out, (watch := Stopwatch()).watching(victim):
        start = time.perf_counter()
        lgp_robust.evaluate(victim, data, "lgp-fast", out=out, save_images=True, progress=False)
        seconds = time.perf_counter() - start
    print(f"16 images with export: {seconds:.1f} s, {seconds / watch.seconds - 1:.1%} over the detector's passes")


def memory() -> None:
    program = f"from lgp_robust.cli import main; main(); print({PEAK})"
    for count in (16, 160):
        with tempfile.TemporaryDirectory() as out:
            words = f"evaluate --attack lgp --attack.steps 1 --resize none --limit {count} --save-images"
            paths = ["--data", common.assets() / "data/coco_val/annotations.json", "--out", out]
            done = subprocess.run(
                [sys.executable, "-c", program, *words.split(), *paths], capture_output=True, check=True
            )
            images = json.loads(Path(out, "results.json").read_text())["images"]
        print(f"{images} images: peak memory {int(done.stdout.split()[-1]) / 1024:.0f} MiB", flush=True)


def metrics() -> None:
    """COCO val2017's size: 5,000 images of 7 objects and 100 detections, a third of them near an object."""
    torch.manual_seed(0)
    images = []
    for _ in range(5000):
        corners = torch.rand(100, 2) * 400
        boxes, labels = (
            torch.cat([corners, corners + 20 + torch.rand(100, 2) * 200], 1),
            torch.randint(80, (100,)),
        )
        objects = Objects.of(boxes[:7].clone(), labels[:7].clone())
        boxes[:35], labels[:35] = boxes[:7].repeat(5, 1) + 4 * torch.randn(35, 4), labels[:7].repeat(5)
        images.append(([Detections(boxes, torch.rand(100), labels)], [objects]))
    start = time.perf_counter()
    both, blinding = [MeanAveragePrecision([str(label) for label in range(80)]) for _ in range(2)], Blinding()
    for found, objects in images:
        blinding.update(found, found, objects)
        for metric in both:
            metric.update(found, objects)
    for metric in (*both, blinding):
        metric.summary()
    print(f"5,000 images, clean and attacked detections: {time.perf_counter() - start:.1f} s")


def reading() -> None:
    """COCO train2017's size: 118,287 images, and 860,001 objects with outlines."""
    program = (
        "import sys, time; from lgp_robust.data import read_dataset; start = time.perf_counter();"
        "data = read_dataset(sys.argv[1]); data.limited(100).for_model(data.classes, data.box_type);"
        f"print(f'{{time.perf_counter() - start:.0f}} s, peak memory {{int({PEAK}) / 1024:.0f}} MiB')"
    )
    outline = ", ".join(f"{100 + 3.37 * place:.2f}" for place in range(56))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "0.jpg").touch()
        images = [{"id": n, "file_name": f"{n}.jpg", "height": 480, "width": 640} for n in range(118_287)]
        head = json.dumps({"images": images, "categories": [{"id": n, "name": f"class {n}"} for n in range(80)]})
        objects = ",".join(
            f'{{"segmentation": [[{outline}]], "area": 900.5, "iscrowd": 0, "image_id": {n % len(images)}, '
            f'"bbox": [{n % 400}.5, 20.25, 40.5, 30.75], "category_id": {n % 80}, "id": {n}}}'
            for n in range(860_001)
        )
        size = Path(folder, "labels.json").write_text(f'{head[:-1]}, "annotations": [{objects}]}}')
        print(f"Reading {size >> 20} MiB of labels: ", end="", flush=True)
        subprocess.run([sys.executable, "-c", program, f"{folder}/labels.json"], check=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (step, run, memory, metrics, reading)}
    if not set(sys.argv[1:]) <= parts.keys():
        raise SystemExit(__doc__)
    print(common.hardware())
    for part in sys.argv[1:] or parts:
        parts[part]()
