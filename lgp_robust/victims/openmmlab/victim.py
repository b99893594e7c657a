"""What all families share: preprocessing, the framework's own detections, and its losses."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor, get_box_type
from mmengine.structures import InstanceData
from torch import Tensor, nn

from lgp_robust.boxes import HORIZONTAL, ROTATED, BoxType
from lgp_robust.errors import InputError
from lgp_robust.structures import Detections, Objects
from lgp_robust.victims.base import Losses, TrainableVictim
from lgp_robust.victims.checkpoint import write_checkpoint
from lgp_robust.victims.openmmlab.patches import Purpose, patched, uses
from lgp_robust.victims.openmmlab.pipeline import Pipeline

T = TypeVar("T")

QUADRILATERAL_DIMS = 8
_LEAST_QUALITY = 0.1
_BOX_LOSSES = ("bbox", "iou", "dfl", "pts", "l1", "angle", "fix", "ratio")
_CLASS_LOSSES = ("cls", "obj")
# Submodules of a head that only turn features into features.
_TOWERS = (
    "cls_convs",
    "reg_convs",
    "inter_convs",
    "multi_level_cls_convs",
    "multi_level_reg_convs",
    "rpn_conv",
)


class OpenMMLabVictim(TrainableVictim):
    """An mmdet or mmrotate detector. A family adds ``forward`` and ``final_head``."""

    takes_unrounded = True

    def __init__(self, model: Any, pipeline: Pipeline, classes: Sequence[str]) -> None:
        head = self.final_head(model)
        if len(classes) != head.num_classes:
            raise InputError(
                f"the model scores {head.num_classes} classes, but {len(classes)} are named: give --classes"
            )
        # SSD's head has none.
        class_loss = getattr(head, "loss_cls", None)
        if getattr(class_loss, "custom_cls_channels", False):
            raise InputError(f"heads that score through {type(class_loss).__name__} are not supported")
        limits = model.test_cfg or {}
        cap = limits.get("rcnn", limits).get("max_per_img", -1)
        super().__init__(classes, _box_type(head), cap if cap > 0 else None, pipeline.resizes)
        self.model: Any = model
        self.pipeline = pipeline
        # The config that the model was built from: anchors, coders and normalisation are in no state dict.
        self.architecture: object = None
        if threshold := limits.get("rcnn", limits).get("score_thr"):
            # These heads apply the threshold before their quality factor, so lower final scores get through.
            factor_follows = hasattr(head, "loss_centerness") or type(head).__name__ in ("SABLHead", "DDODHead")
            self.min_score = threshold * (_LEAST_QUALITY if factor_follows else 1)
        else:
            self.rank_only(best_class_only=not getattr(class_loss, "use_sigmoid", True))
        self.best_class_only |= type(head).__name__ == "YOLOXHead"

    @staticmethod
    @abstractmethod
    def final_head(model: Any) -> Any:
        """The head whose outputs become the detections. Raises InputError if they cannot be reproduced."""

    def infer(self, images: Tensor) -> list[Detections]:
        with self.prepared(images, "detections") as (inputs, samples):
            found = [sample.pred_instances for sample in self.model.predict(inputs, samples)]
        return [Detections(self._standard(each.bboxes), each.scores, each.labels) for each in found]

    def training_losses(self, images: Tensor, targets: Sequence[Objects]) -> Losses:
        with self.prepared(images, "losses", targets) as (inputs, samples):
            named = self.model.loss(inputs, samples)
        classes, boxes, other = (inputs.new_zeros(()) for _ in range(3))
        for name, parts in named.items():
            if "loss" not in name:
                continue
            value = sum(part.mean() for part in ([parts] if isinstance(parts, Tensor) else parts))
            # Boxes first: SABL classifies each side's bucket, as `loss_bbox_cls`.
            if any(word in name for word in _BOX_LOSSES):
                boxes = boxes + value
            elif any(word in name for word in _CLASS_LOSSES):
                classes = classes + value
            else:
                other = other + value
        return Losses(classes, boxes, other)

    def save_weights(self, folder: Path) -> Path:
        meta = {"dataset_meta": {"classes": self.classes}}
        return write_checkpoint(folder / "model.pth", {"state_dict": self.model.state_dict(), "meta": meta})

    def configuration(self) -> object:
        return self.model.test_cfg, self.pipeline, self.architecture

    def trunk(self) -> Sequence[nn.Module]:
        parts = [getattr(self.model, name, None) for name in ("backbone", "neck", "encoder")]
        for name, head in self.model.named_children():
            if name.startswith(("bbox_head", "rpn_head")):
                parts += [getattr(each, tower, None) for each in _called(head) for tower in _TOWERS]
        for head in _called(getattr(getattr(self.model, "roi_head", None), "bbox_head", None)):
            parts.append(getattr(head, "shared_fcs", None))
        return [module for part in parts for module in _called(part) if not uses(module, "mmcv.ops", "e2cnn")]

    @contextmanager
    def prepared(
        self, images: Tensor, purpose: Purpose, targets: Sequence[Objects] = ()
    ) -> Iterator[tuple[Tensor, list[Any]]]:
        """The network's inputs and data samples for a stack, with the detector patched for the purpose."""
        inputs, meta = self.pipeline(images)
        samples = [DetDataSample(metainfo=meta) for _ in inputs]
        for sample, objects in zip(samples, targets, strict=False):
            boxes = self._labelled(objects.boxes)
            boxes.rescale_(meta["scale_factor"])
            sample.gt_instances = InstanceData(bboxes=boxes, labels=objects.labels)
        with patched(self.model, purpose, images.device):
            data = self.model.data_preprocessor({"inputs": inputs, "data_samples": samples}, False)
            yield data["inputs"], data["data_samples"]

    def in_image_pixels(self, boxes: Any, meta: Mapping[str, Any]) -> Tensor:
        """The network's boxes, of any leading shape, scaled back exactly as the framework scales its own."""
        tensor: Tensor = get_box_tensor(boxes)
        x, y = (1 / factor for factor in meta["scale_factor"])
        if tensor.shape[-1] == QUADRILATERAL_DIMS:
            points = tensor.reshape(-1, 4, 2) * tensor.new_tensor([x, y])
            return ROTATED.from_points(points).view(*tensor.shape[:-1], ROTATED.dims)
        if x == y == 1:
            return tensor
        if self.box_type is HORIZONTAL or x == y:
            return self.box_type.rescale(tensor, x, y)
        # Unequal factors change mmrotate's angles and sides.
        rotated = get_box_type("rbox")[1](tensor, clone=False)
        rotated.rescale_((x, y))
        return cast(Tensor, rotated.tensor)

    def _standard(self, boxes: Any) -> Tensor:
        tensor: Tensor = get_box_tensor(boxes)
        if not len(tensor):
            return tensor.new_zeros((0, self.box_type.dims))
        if tensor.shape[-1] == QUADRILATERAL_DIMS:
            tensor = get_box_type("qbox")[1](tensor).convert_to("rbox").tensor
        return tensor

    def _labelled(self, boxes: Tensor) -> Any:
        """Labelled boxes as the class that the detector's training pipeline gives it."""
        boxes = boxes if len(boxes) else boxes.new_zeros((0, self.box_type.dims))
        if boxes.shape[1] != self.box_type.dims:
            raise InputError(f"this detector needs {self.box_type} boxes as labels")
        labelled = get_box_type("hbox" if self.box_type is HORIZONTAL else "rbox")[1](boxes)
        return labelled.convert_to("qbox") if hasattr(self.final_head(self.model), "fix_coder") else labelled


def lookup(table: Mapping[str, T], module: object, *methods: str) -> T:
    """The entry for the class that last redefines any of a module's methods.

    A subclass that predicts in its own way is refused: its candidates would not be what is scored.
    """
    for kind in type(module).__mro__:
        if any(method in vars(kind) for method in methods):
            if kind.__name__ in table:
                return table[kind.__name__]
            break
    raise InputError(
        f"{type(module).__name__} predicts in a way that the OpenMMLab adapter does not know. "
        "Wrap the model in a subclass of lgp_robust.Victim, as docs/custom-victims.md shows."
    )


def _box_type(head: Any) -> BoxType:
    if getattr(head, "predict_box_type", "hbox") != "hbox":
        return ROTATED
    size = getattr(getattr(head, "bbox_coder", None), "encode_size", HORIZONTAL.dims)
    return ROTATED if size > HORIZONTAL.dims or hasattr(head, "angle_coder") else HORIZONTAL


def _called(module: nn.Module | None) -> list[nn.Module]:
    """A module, or the members of a list of them, which is never called itself."""
    if isinstance(module, nn.ModuleList):
        return [inner for member in module for inner in _called(member)]
    return [] if module is None else [module]


def activation_of(sigmoid: bool) -> Literal["sigmoid", "softmax"]:
    return "sigmoid" if sigmoid else "softmax"
