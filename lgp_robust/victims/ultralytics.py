"""Ultralytics' YOLO detectors, for horizontal and rotated boxes, with or without NMS."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

# Ultralytics reads these on import. Without them it looks up hosts, sends analytics and installs packages.
os.environ.setdefault("YOLO_OFFLINE", "true")
os.environ.setdefault("YOLO_AUTOINSTALL", "false")

from ultralytics.engine.model import Model
from ultralytics.nn import modules
from ultralytics.utils import DEFAULT_CFG_DICT, IterableSimpleNamespace
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.ops import xyxy2xywh, xyxyxyxy2xywhr

from lgp_robust.boxes import HORIZONTAL, ROTATED
from lgp_robust.errors import InputError
from lgp_robust.structures import Detections, Objects, as_float
from lgp_robust.victims.altered import altered
from lgp_robust.victims.base import Losses, TrainableVictim
from lgp_robust.victims.candidates import Candidates
from lgp_robust.victims.checkpoint import load_weights, weights_in, write_checkpoint
from lgp_robust.victims.letterbox import Letterbox, rounded_up
from lgp_robust.victims.loading import Source
from lgp_robust.victims.ultralytics_files import read_pickled

_OTHER_TASKS = (modules.Segment, modules.Pose, modules.WorldDetect, modules.YOLOEDetect)
# Rotated NMS holds square matrices of its input: gigabytes at Ultralytics' own limit, which is the last.
_NMS_INPUTS = (2000, 8000, 30000)


@dataclass(frozen=True)
class Options:
    """Named as on Ultralytics' command line, with the defaults of ``yolo val``.

    Attributes:
        imgsz: The longer side, or height and width. By default the size that the model was trained at.
        conf: The score threshold: by default 0.001, or 0.01 for rotated boxes.
        iou: The NMS threshold.
        max_det: The cap on detections per image.
        nms: False for the NMS-free head of YOLOv10 and YOLO26.
        letterbox: The padding of ``yolo predict``, which is what gets deployed, or of ``yolo val``.
    """

    imgsz: int | Sequence[int] | None = None
    conf: float | None = None
    iou: float = 0.7
    max_det: int = 300
    nms: bool | None = None
    letterbox: Literal["predict", "val"] = "predict"

    def __post_init__(self) -> None:
        sides = self.imgsz if isinstance(self.imgsz, list | tuple) else [self.imgsz] * 2
        for name, valid, expected in (
            (
                "imgsz",
                self.imgsz is None or (len(sides) == 2 and all(map(_is_count, sides))),
                "pixels, or [H, W]",
            ),
            ("conf", self.conf is None or _is_share(self.conf), "in 0..1"),
            ("iou", _is_share(self.iou), "in 0..1"),
            ("max_det", _is_count(self.max_det), "a positive integer"),
            ("nms", self.nms in (None, True, False), "true or false"),
            ("letterbox", self.letterbox in ("predict", "val"), "'predict' or 'val'"),
        ):
            if not valid:
                raise InputError(f"{name} must be {expected}, not {getattr(self, name)!r}")


class UltralyticsVictim(TrainableVictim):
    """A ``DetectionModel`` or ``OBBModel``, which is shared and never fused or changed."""

    takes_unrounded = True

    def __init__(self, model: Any, classes: Sequence[str], resize: bool, options: Options) -> None:
        head = model.model[-1]
        rotated = isinstance(head, modules.OBB)
        super().__init__(classes, ROTATED if rotated else HORIZONTAL, options.max_det, resize)
        self.model = model
        self.options = options
        self.nms_free = _is_nms_free(head, options.nms)
        self.score_threshold = (0.01 if rotated else 0.001) if options.conf is None else options.conf
        self.min_score = max(self.score_threshold, 1e-4)  # no score reaches 0
        self._arguments = DEFAULT_CFG_DICT | dict(getattr(model, "args", {}))
        self._stride = max(32, int(head.stride.max()))
        size = options.imgsz or self._arguments["imgsz"]
        self._size = rounded_up((size, size) if isinstance(size, int) else (size[0], size[-1]), self._stride)

    def forward(self, images: Tensor) -> list[Candidates]:
        frame, head = self._letterbox(images), self._head(xyxy=True)
        raw = self._raw(self._features(frame.apply(images)), self.nms_free)
        boxes = head._get_decode_boxes(raw)
        if self.box_type is ROTATED:
            boxes = torch.cat([boxes, raw["angle"]], dim=1)
        pairs = zip(frame.to_image(boxes.mT), raw["scores"].mT, strict=True)
        return [Candidates(*pair, "sigmoid") for pair in pairs]

    def infer(self, images: Tensor) -> list[Detections]:
        frame = self._letterbox(images)
        head = self._head(xyxy=False, export=False, agnostic_nms=False, max_det=self.options.max_det)
        outputs, _ = head(self._features(frame.apply(as_float(images))))
        # One image at a time: once over its time limit, their NMS leaves the rest of a batch empty.
        return [
            Detections(frame.to_image(torch.cat([rows[:, :4], rows[:, 6:]], dim=1)), rows[:, 4], rows[:, 5].long())
            for rows in map(self._suppress, outputs.split(1))
        ]

    def training_losses(self, images: Tensor, targets: Sequence[Objects]) -> Losses:
        frame = self._letterbox(images)
        features, labels = self._features(frame.apply(images)), self._labels(targets, frame)
        criterion = altered(self.model, args=IterableSimpleNamespace(**self._arguments)).init_criterion()

        def terms(maps: list[Tensor], nms_free: bool) -> Tensor:
            own = getattr(criterion, "one2one" if nms_free else "one2many", criterion)
            summed: Tensor = own.loss(self._raw(maps, nms_free), labels)[0]
            return summed / len(images)

        # Their own forward cuts the NMS-free head off from the backbone, and so from the pixels. Here the
        # head in use is the connected one. The other keeps up in fine-tuning, and moves nothing else.
        overlap, classes, *shape = terms(features, self.nms_free)
        other = torch.zeros_like(classes)
        if len(_heads_of(self.model.model[-1])) == 2:
            other = terms([each.detach() for each in features], not self.nms_free).sum()
        return Losses(classes, sum(shape, overlap), other)

    def thaw(self) -> None:
        _thaw(self.model)

    def backbone_parts(self) -> Sequence[nn.Module]:
        return list(self.model.model[: len(self.model.yaml["backbone"])])

    def save_weights(self, folder: Path) -> Path:
        """In float32: their own half precision would undo small changes to the weights."""
        named = altered(self.model, names=dict(enumerate(self.classes)))
        arguments = self._arguments | {"imgsz": self.options.imgsz or self._arguments["imgsz"]}
        return write_checkpoint(folder / "model.pt", {"model": named, "train_args": arguments})

    def configuration(self) -> object:
        return self.options, self._size

    def trunk(self) -> Sequence[nn.Module]:
        *layers, head = self.model.model
        branch = head.one2one if self.nms_free else head.one2many
        return [
            *layers,
            *(block for name in ("box_head", "cls_head") for tower in branch[name] for block in tower[:-1]),
        ]

    def _letterbox(self, images: Tensor) -> Letterbox:
        size = images.shape[2], images.shape[3]
        if not self.resizes:
            return Letterbox.native(size, self._stride)
        make = Letterbox.for_val if self.options.letterbox == "val" else Letterbox.for_predict
        return make(size, self._size, self._stride)

    def _features(self, canvas: Tensor) -> list[Tensor]:
        """The maps that the head reads."""
        *layers, head = self.model.model
        headless = altered(self.model, model=nn.Sequential(*layers, altered(head, forward=list)))
        return list(headless.predict(canvas))

    def _head(self, **settings: Any) -> Any:
        # Without a shape it makes new anchors; the cached ones may come from inference mode.
        return altered(self.model.model[-1], shape=None, end2end=self.nms_free, **settings)

    def _raw(self, features: list[Tensor], nms_free: bool) -> Any:
        head = self.model.model[-1]
        return head.forward_head(features, **(head.one2one if nms_free else head.one2many))

    def _suppress(self, output: Tensor) -> Tensor:
        """One image's rows of box, score, label and, if rotated, angle."""
        for limit in _NMS_INPUTS:
            kept: Tensor = non_max_suppression(
                output,
                self.score_threshold,
                self.options.iou,
                multi_label=True,
                max_det=self.options.max_det,
                nc=len(self.classes),
                max_nms=limit,
                rotated=self.box_type is ROTATED,
                end2end=self.nms_free,
            )[0]
            # Only better boxes suppress a box, so more input would only add rows after these.
            above = (output[0, 4 : 4 + len(self.classes)] > self.score_threshold).sum()
            if self.nms_free or len(kept) == self.options.max_det or above <= limit:
                break
        return kept

    def _labels(self, targets: Sequence[Objects], frame: Letterbox) -> dict[str, Tensor]:
        """Objects for their losses: centre and size as shares of the canvas, and angles in their range."""
        boxes = frame.to_canvas(torch.cat([each.boxes.reshape(-1, self.box_type.dims) for each in targets]))
        boxes = xyxyxyxy2xywhr(ROTATED.corners(boxes)) if self.box_type is ROTATED else xyxy2xywh(boxes)
        return {
            "batch_idx": torch.cat([torch.full_like(each.labels, row) for row, each in enumerate(targets)]),
            "cls": torch.cat([each.labels for each in targets]),
            "bboxes": self.box_type.rescale(boxes, 1 / frame.canvas[1], 1 / frame.canvas[0]),
        }


def load(name: str, source: Source, **options: Any) -> UltralyticsVictim:
    """Load a local ``.pt`` file as Ultralytics writes them. A checkpoint replaces its weights."""
    path = Path(name)
    if path.suffix != ".pt" or not path.is_file():
        raise InputError(f"{name} is not a .pt file on this machine; Ultralytics models are never downloaded")
    saved = read_pickled(path, source)
    model = (saved.get("ema") or saved.get("model")) if isinstance(saved, dict) else saved
    if not isinstance(model, nn.Module):
        raise InputError(f"{name} holds no model; pass bare weights as --checkpoint, beside their model's file")
    if isinstance(saved, dict) and saved.get("train_args"):
        model.args = saved["train_args"]
    # Finished checkpoints are in half precision and frozen.
    _thaw(model.float().eval())
    for module in model.modules():
        if isinstance(module, nn.Upsample):
            vars(module).setdefault("recompute_scale_factor", None)  # missing from old torch's pickles
    if source.checkpoint is not None:
        saved = read_pickled(source.checkpoint, source)
        load_weights(model, weights_in((saved.get("ema") or saved) if isinstance(saved, dict) else saved))
    return wrap(model, source, **options)


def wrap(model: Any, source: Source, **options: Any) -> UltralyticsVictim:
    """Wrap a ``YOLO`` object, or the network inside one."""
    known = [field.name for field in fields(Options)]
    if unknown := sorted(options.keys() - known):
        raise InputError(f"the ultralytics adapter has no option {', '.join(unknown)}; it has {', '.join(known)}")
    if source.resize == "none" and (unused := sorted(options.keys() & {"imgsz", "letterbox"})):
        raise InputError(f"{unused[0]} has no effect when images keep their native size")
    if isinstance(model, Model):
        options = {key: model.overrides[key] for key in ("imgsz", "nms") if key in model.overrides} | options
        model = model.model
    if not isinstance(getattr(model, "model", None), nn.Sequential):
        raise InputError("this is not an Ultralytics PyTorch model; exported ones give no gradients")
    head = model.model[-1]
    if not isinstance(head, modules.Detect) or isinstance(head, _OTHER_TASKS):
        raise InputError(f"only YOLO's detect and obb tasks are supported, not a {type(head).__name__} head")
    classes = source.classes or [model.names[label] for label in range(len(model.names))]
    if len(classes) != head.nc:
        raise InputError(f"{len(classes)} classes were named, but the model has {head.nc}")
    return UltralyticsVictim(model, classes, source.resize == "model", Options(**options))


def _thaw(model: nn.Module) -> None:
    """DFL's weights are constants."""
    for key, parameter in model.named_parameters():
        parameter.requires_grad_(".dfl." not in key)


def _heads_of(head: Any) -> list[bool]:
    """For each head that fusing has left, whether it is NMS-free."""
    return [free for free, name in ((False, "cv2"), (True, "one2one_cv2")) if getattr(head, name, None) is not None]


def _is_nms_free(head: Any, nms: bool | None) -> bool:
    present = _heads_of(head)
    if nms is None:
        return present[0]
    if (not nms) not in present:
        raise InputError(f"nms={nms} needs a head that this model lacks, or lost when it was fused")
    return not nms


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value > 0


def _is_share(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1
