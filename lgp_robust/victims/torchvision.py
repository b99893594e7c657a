"""torchvision's detectors, by their builder's name or as model objects."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torchvision.models
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.models.detection import FCOS, RetinaNet, ssdlite
from torchvision.models.detection._utils import retrieve_out_channels
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.ssd import SSD
from torchvision.ops import FrozenBatchNorm2d

from lgp_robust.errors import InputError
from lgp_robust.victims.checkpoint import load_weights, read_checkpoint, weights_in
from lgp_robust.victims.loading import Source
from lgp_robust.victims.torchvision_families import DenseVictim, RcnnVictim, TorchvisionVictim

_BACKGROUND_NAMES = ("background", "bg", "no person")
_COCO = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
# With their published weights these builders set the frozen norms' epsilon to 0, and fine-tuning keeps it.
_ZERO_EPSILON = tuple(f"{kind}_resnet50_fpn" for kind in ("fasterrcnn", "maskrcnn", "keypointrcnn", "retinanet"))
_NOT_OPTIONS = {"backbone", "size", "num_classes", "weights_backbone", "kwargs"}


def load(
    name: str,
    source: Source,
    weights: str | None = None,
    frozen_norm_eps: float | None = None,
    **options: Any,
) -> TorchvisionVictim:
    """Build a model with its published weights, or with the checkpoint's and then without any download.

    Args:
        name: A builder in ``torchvision.models.detection``.
        source: The checkpoint and the like.
        weights: Which published weights, such as ``COCO_V1``.
        frozen_norm_eps: The epsilon of a checkpoint's frozen norms, which a state dict does not record.
        options: Arguments of the builder or of its model's constructor.
    """
    names = torchvision.models.list_models(detection)
    if name not in names:
        raise InputError(f"torchvision has no detector {name!r}; it has {', '.join(names)}")
    builder = torchvision.models.get_model_builder(name)
    _check_options(name, builder, options)
    published = torchvision.models.get_model_weights(name).__members__
    chosen = published.get("DEFAULT" if weights is None else weights)
    if chosen is None:
        raise InputError(f"{name} has no weights {weights!r}; it has {', '.join(published)}")
    classes = source.classes or chosen.meta["categories"]

    if source.checkpoint is None:
        if frozen_norm_eps is not None:
            raise InputError("frozen_norm_eps describes a checkpoint, and none was given")
        try:
            model = builder(weights=chosen, **options)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"cannot get {name}'s published weights from {chosen.url} ({error}). "
                "Download that file, and pass it as --checkpoint."
            ) from error
    else:
        if weights is not None:
            raise InputError("give published weights or a checkpoint, not both")
        state = weights_in(read_checkpoint(source.checkpoint, trust=source.trust_checkpoint))
        labels = _label_count_in(state)
        if source.classes is None and labels not in (None, len(classes)):
            raise InputError(f"{source.checkpoint} has {labels} labels and no names: give them with --classes")
        model = builder(weights=None, weights_backbone=None, num_classes=labels or len(classes), **options)
        if isinstance(model.backbone, ssdlite.SSDLiteFeatureExtractorMobileNet):
            _restore_full_tail(model, state)
        if not any(key.endswith("num_batches_tracked") for key in state):
            _freeze_norms(model, 0.0 if frozen_norm_eps is None and name in _ZERO_EPSILON else frozen_norm_eps)
        elif frozen_norm_eps is not None:
            raise InputError(f"frozen_norm_eps was given, but the norms in {source.checkpoint} are not frozen")
        load_weights(model, state)
    return wrap(model.eval(), replace(source, classes=classes), _score_threshold(model))


def wrap(model: Any, source: Source, score_thresh: float | None = None) -> TorchvisionVictim:
    """Wrap a model object. A score threshold above torchvision's default is lowered, unless given here."""
    if not isinstance(model, GeneralizedRCNN | RetinaNet | FCOS | SSD):
        raise InputError(f"{type(model).__name__} is not one of torchvision's detectors")
    if score_thresh is None:
        own = _score_threshold(model)
        score_thresh = min(own, _validation_threshold(model))
        if score_thresh < own:
            warnings.warn(
                f"scoring at torchvision's validation threshold {score_thresh}, not at the model's {own}, "
                f"which would cut mAP short; load_victim(model, score_thresh={own}) keeps the model's",
                stacklevel=2,
            )
    if isinstance(model, SSD) and source.resize == "none":
        warnings.warn(
            "SSD's default boxes grow with its input, so it is less accurate away from its own size",
            stacklevel=2,
        )
    labels = _label_count_in(model.state_dict())
    classes = source.classes or (_COCO if labels == len(_COCO) else None)
    if classes is None:
        raise InputError("a torchvision model carries no class names: give them with classes=[...]")
    family = RcnnVictim if isinstance(model, GeneralizedRCNN) else DenseVictim
    first_label = _first_label(classes, labels, softmax=isinstance(model, GeneralizedRCNN | SSD))
    return family(model, classes, first_label, score_thresh, resize=source.resize == "model")


def _check_options(name: str, builder: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """torchvision's constructors drop the arguments that they do not know."""
    signature = inspect.signature(builder)
    known = {*signature.parameters, *inspect.signature(signature.return_annotation).parameters} - _NOT_OPTIONS
    if unknown := sorted(options.keys() - known):
        raise InputError(f"{name} has no option {', '.join(unknown)}; it has {', '.join(sorted(known))}")


def _score_threshold(model: Any) -> float:
    return float(getattr(model, "roi_heads", model).score_thresh)


def _validation_threshold(model: Any) -> float:
    """The builders' defaults, at which the published figures were measured."""
    if isinstance(model, SSD):
        return 0.001 if isinstance(model.head, ssdlite.SSDLiteHead) else 0.01
    return 0.2 if isinstance(model, FCOS) else 0.05


def _label_count_in(state: Mapping[str, Tensor]) -> int | None:
    """How many labels the head scores, background included, or None for a head of the user's own design."""

    def outputs(*parts: str) -> list[int]:
        return [len(v) for k, v in state.items() if k.endswith(".bias") and any(part in k for part in parts)]

    if scores := outputs("box_predictor.cls_score"):
        return scores[-1]
    # Per anchor, a dense head's last layers give a score for each label and four offsets.
    scores = outputs("classification_head.cls_logits", "classification_head.module_list")
    offsets = outputs("regression_head.bbox_reg", "regression_head.module_list")
    return 4 * scores[-1] // offsets[-1] if scores and offsets else None


def _first_label(classes: Sequence[str], labels: int | None, softmax: bool) -> int:
    """The model's label for the first of ``classes``."""
    named = classes[0].strip("_").lower() in _BACKGROUND_NAMES
    if labels is None:
        return int(not named)
    if len(classes) == labels and (named or not softmax):
        return 0
    if len(classes) == labels - 1 and not named:
        return 1
    raise InputError(
        f"{len(classes)} classes were named, from {classes[0]!r} on, but the model has {labels} labels: name "
        f"the {labels - 1} after the background, or all {labels} with '__background__' first"
        + ("" if softmax else f", or {labels} real classes if it was trained with labels from 0")
    )


def _freeze_norms(module: nn.Module, epsilon: float | None) -> None:
    """Builders freeze their norms only when they download weights."""
    for name, child in module.named_children():
        if isinstance(child, nn.BatchNorm2d):
            setattr(module, name, FrozenBatchNorm2d(child.num_features, child.eps if epsilon is None else epsilon))
        else:
            _freeze_norms(child, epsilon)


def _restore_full_tail(model: Any, state: Mapping[str, Tensor]) -> None:
    """SSDlite's builder halves MobileNet's last stage unless it downloads ImageNet weights."""
    last, size = "backbone.features.1.3.0.weight", model.transform.fixed_size
    reduced = model.state_dict()[last].shape
    if not any(key.endswith(last) and value.shape != reduced for key, value in state.items()):
        return
    first_norm = model.backbone.features[0][0][1]
    norm = partial(nn.BatchNorm2d, eps=first_norm.eps, momentum=first_norm.momentum)
    features = torchvision.models.mobilenet_v3_large(weights=None, norm_layer=norm).features
    model.backbone = ssdlite.SSDLiteFeatureExtractorMobileNet(features, len(model.backbone.features[0]) - 1, norm)
    anchors = model.anchor_generator.num_anchors_per_location()
    model.head = ssdlite.SSDLiteHead(retrieve_out_channels(model.backbone, size), anchors, _label_count_in(state), norm)
