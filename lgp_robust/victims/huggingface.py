"""Query-based detectors from Hugging Face transformers, with softmax (DETR) or sigmoid (Deformable DETR) heads."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from torchvision.ops import box_convert

from lgp_robust.boxes import HORIZONTAL
from lgp_robust.errors import InputError
from lgp_robust.structures import Detections, Objects, to_bytes
from lgp_robust.victims.base import Losses, TrainableVictim
from lgp_robust.victims.candidates import Candidates
from lgp_robust.victims.checkpoint import read_checkpoint, require_fit, weights_in, without_prefix
from lgp_robust.victims.gradients import WholeGradient
from lgp_robust.victims.loading import Source
from lgp_robust.victims.rounding import remainder
from lgp_robust.writing import whole

# The decoders of the other families refine boxes as they go, which needs full precision.
_PLAIN_DECODERS = ("detr", "table-transformer")
_SOFTMAX_FAMILIES = (*_PLAIN_DECODERS, "yolos")
# These processors shrink an image without antialiasing, so they never read some of its pixels.
_ALIASING = ("RfDetrImageProcessor", "PPDocLayout")


class HuggingFaceVictim(TrainableVictim):
    """A ``...ForObjectDetection`` model with its image processor.

    Args:
        padded_boxes: Whether boxes are shares of the padded canvas, as the processor makes its training labels.
    """

    takes_unrounded = True

    def __init__(self, model: Any, processor: Any, classes: Sequence[str], resize: bool, padded_boxes: bool) -> None:
        config = model.config
        cap = getattr(config, "num_queries", None) or getattr(config, "num_detection_tokens", None)
        if top_k := inspect.signature(processor.post_process_object_detection).parameters.get("top_k"):
            cap = top_k.default or cap
        super().__init__(classes, HORIZONTAL, cap, resizes=resize and processor.do_resize)
        self.model = model
        self.processor = processor
        self.padded_boxes = padded_boxes
        self.rank_only(best_class_only=config.model_type in _SOFTMAX_FAMILIES)
        self._overrides = {} if resize else {"do_resize": False, "do_pad": False}
        # RT-DETR's neck adds up feature maps, which fit only where the input is a multiple of every stride.
        self._multiple = 1 if resize else max(getattr(config, "feat_strides", None) or [1])

    def forward(self, images: Tensor) -> list[Candidates]:
        inputs, (height, width) = self._inputs(images)
        with nullcontext() if self.model.config.model_type in _SOFTMAX_FAMILIES else WholeGradient():
            outputs = self.model(**inputs)
        boxes = HORIZONTAL.rescale(box_convert(outputs.pred_boxes.float(), "cxcywh", "xyxy"), width, height)
        softmax = outputs.logits.shape[-1] == len(self.classes) + 1
        return [
            Candidates(*each, "softmax" if softmax else "sigmoid")
            for each in zip(boxes, outputs.logits.float(), strict=True)
        ]

    def infer(self, images: Tensor) -> list[Detections]:
        inputs, frame = self._inputs(images)
        results = self.processor.post_process_object_detection(
            self.model(**inputs), threshold=0.0, target_sizes=[frame] * len(images)
        )
        return [Detections(each["boxes"].float(), each["scores"].float(), each["labels"]) for each in results]

    def training_losses(self, images: Tensor, targets: Sequence[Objects]) -> Losses:
        inputs, (height, width) = self._inputs(images)
        labels = [
            {
                "class_labels": objects.labels,
                "boxes": box_convert(HORIZONTAL.rescale(objects.boxes, 1 / width, 1 / height), "xyxy", "cxcywh"),
            }
            for objects in targets
        ]
        with _without_collectives(self.model):
            outputs = self.model(**inputs, labels=labels)
        # The total is a weighted sum whose weights live in each family's own code; its derivatives are those.
        terms = {name: term for name, term in outputs.loss_dict.items() if term.requires_grad}
        weights = (
            torch.autograd.grad(outputs.loss, list(terms.values()), retain_graph=True, allow_unused=True)
            if terms
            else ()
        )

        def total(*words: str) -> Tensor:
            pairs = zip(terms.items(), weights, strict=True)
            parts = [w * term for (name, term), w in pairs if w is not None and name.startswith(words)]
            return sum(parts, outputs.loss.new_zeros(()))  # type: ignore[no-any-return]

        classes, boxes = total("loss_ce", "loss_vfl", "loss_mal"), total("loss_bbox", "loss_giou")
        return Losses(classes, boxes, outputs.loss - classes - boxes)

    def save_weights(self, folder: Path) -> Path:
        self.model.config.id2label = dict(enumerate(self.classes))
        self.model.config.label2id = {name: label for label, name in enumerate(self.classes)}
        self.model.config.padded_boxes = self.padded_boxes
        with whole(folder / "model") as draft:
            self.model.save_pretrained(draft)
            self.processor.save_pretrained(draft)
        return folder / "model"

    def configuration(self) -> object:
        return self.processor.to_json_string(), self.model.config.to_json_string(), self.padded_boxes

    def trunk(self) -> Sequence[nn.Module]:
        base = self.model.base_model
        # As one part, so that the backbone's large maps, which nothing reads, are not converted on leaving it.
        if self.model.config.model_type in _PLAIN_DECODERS:
            return [base]
        return [getattr(base, name) for name in ("backbone", "encoder") if hasattr(base, name)]

    def _inputs(self, images: Tensor) -> tuple[dict[str, Tensor], tuple[float, float]]:
        """The model's arguments, and the frame in the images' pixels that its 0..1 boxes refer to."""
        pixels = to_bytes(images) if images.is_floating_point() else images
        # On a GPU the processor would resize in floats, and differ by a level from what it gives for a file.
        on_device = not self.resizes and getattr(self.processor, "backend", None) == "torchvision"
        encoded = self.processor(
            images=list(pixels if on_device else pixels.cpu()),
            input_data_format="channels_first",
            return_tensors="pt",
            **self._overrides,
        )
        values, mask = encoded["pixel_values"].to(images.device), encoded.get("pixel_mask")
        size = values.shape[2:] if mask is None else (int(mask[0, :, 0].sum()), int(mask[0, 0].sum()))
        if (lost := remainder(images, pixels)) is not None:
            smooth = self._without_rounding(lost, (size[0], size[1]))
            values = values + _padded(smooth, values.shape[2], values.shape[3])

        height, width = images.shape[2:]
        if self._multiple > 1:
            height, width = height + -height % self._multiple, width + -width % self._multiple
            values = _padded(values, height, width)
        inputs = {"pixel_values": values.to(self.model.dtype)}
        if mask is not None and not mask.all():
            inputs["pixel_mask"] = mask.to(images.device)
        if self.padded_boxes and self._multiple == 1:
            return inputs, (height * values.shape[2] / size[0], width * values.shape[3] / size[1])
        return inputs, (height, width)

    def _without_rounding(self, images: Tensor, size: tuple[int, int]) -> Tensor:
        """The processor's output up to a constant, which is all that a gradient needs."""
        gain = images.new_full((3, 1, 1), 255 * (self.processor.rescale_factor if self.processor.do_rescale else 1))
        if self.processor.do_normalize:
            gain = gain / images.new_tensor(self.processor.image_std).view(-1, 1, 1)
        if size == images.shape[2:]:
            return images * gain
        shrinks = size[0] < images.shape[2] or size[1] < images.shape[3]
        smoothed = shrinks and not type(self.processor).__name__.startswith(_ALIASING)
        return F.interpolate(images * gain, size, mode="bilinear", antialias=smoothed)


@contextmanager
def _without_collectives(model: Any) -> Iterator[None]:
    """Some families' losses all-reduce their box count, which hangs where processes make different numbers of calls."""
    names = vars(sys.modules[model.loss_function.__module__])
    own = {name: names[name] for name in ("_is_torch_distributed_initialized",) if name in names}
    names.update(dict.fromkeys(own, lambda: False))
    try:
        yield
    finally:
        names.update(own)


def _padded(images: Tensor, height: int, width: int) -> Tensor:
    if images.shape[2:] == (height, width):
        return images
    return F.pad(images, (0, width - images.shape[3], 0, height - images.shape[2]))


def load(name: str, source: Source, revision: str | None = None, padded_boxes: bool | None = None) -> HuggingFaceVictim:
    """Load a model from the Hugging Face hub, or from a folder written by ``save_pretrained``."""
    auto = transformers.AutoModelForObjectDetection
    with _loading(name):
        processor = transformers.AutoImageProcessor.from_pretrained(name, revision=revision)
        if source.checkpoint is None:
            model, report = auto.from_pretrained(name, revision=revision, output_loading_info=True)
        else:
            labels = {} if source.classes is None else {"id2label": dict(enumerate(source.classes))}
            model = auto.from_config(transformers.AutoConfig.from_pretrained(name, revision=revision, **labels))
    if source.checkpoint is not None:
        model = _with_weights(model, source.checkpoint, source.trust_checkpoint)
    elif missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} weights, such as {missing[0]}, which would be random")
    return wrap(model.eval(), source, processor, padded_boxes)


def _with_weights(blank: Any, checkpoint: Path, trust: bool) -> Any:
    """Through transformers, because the names in its own files are not always those of its models."""
    weights = without_prefix(weights_in(read_checkpoint(checkpoint, trust=trust)), blank.state_dict())
    options = {"dtype": blank.dtype, "ignore_mismatched_sizes": True, "output_loading_info": True}
    with _loading(str(checkpoint)):
        model, report = type(blank).from_pretrained(None, config=blank.config, state_dict=weights, **options)
    require_fit(*(sorted(report[f"{kind}_keys"]) for kind in ("mismatched", "missing", "unexpected")))
    return model


def wrap(model: Any, source: Source, processor: Any = None, padded_boxes: bool | None = None) -> HuggingFaceVictim:
    """Wrap a model object. Unless given, its processor comes from where the model was loaded."""
    if processor is None:
        if not model.name_or_path:
            raise InputError("this model was not loaded by name: use load_victim(model, processor=...)")
        with _loading(model.name_or_path):
            processor = transformers.AutoImageProcessor.from_pretrained(model.name_or_path)
    if not hasattr(processor, "post_process_object_detection"):
        raise InputError(f"{type(model).__name__} with {type(processor).__name__} is not an object detector")
    names = model.config.id2label
    classes = source.classes or [names.get(label, f"LABEL_{label}") for label in range(model.config.num_labels)]
    if len(classes) != model.config.num_labels:
        raise InputError(f"{len(classes)} classes were named, but the model has {model.config.num_labels}")
    padded = getattr(model.config, "padded_boxes", True) if padded_boxes is None else padded_boxes
    return HuggingFaceVictim(model, processor, classes, source.resize == "model", padded)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Turn a failure into one message, and silence the load report, whose findings are checked here."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"cannot load {name!r} as a Hugging Face object detector: {reason}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
