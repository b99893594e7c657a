"""mmdet and mmrotate detectors, adapted by family: dense, two-stage and query-based."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lgp_robust.errors import InputError
from lgp_robust.victims.base import Victim
from lgp_robust.victims.loading import Source
from lgp_robust.victims.openmmlab import banners, catalogue, config, weights  # noqa: F401
from lgp_robust.victims.openmmlab.dense import DenseVictim, RefinedDenseVictim
from lgp_robust.victims.openmmlab.pipeline import Pipeline
from lgp_robust.victims.openmmlab.query import DetrVictim, SparseVictim
from lgp_robust.victims.openmmlab.two_stage import RoIVictim
from lgp_robust.victims.openmmlab.victim import OpenMMLabVictim, lookup

# By the class that defines the detector's `predict`.
_FAMILIES: dict[str, type[OpenMMLabVictim]] = {
    "SingleStageDetector": DenseVictim,
    "RefineSingleStageDetector": RefinedDenseVictim,
    "TwoStageDetector": RoIVictim,
    "DetectionTransformer": DetrVictim,
}


def load(name: str, source: Source, *, overrides: Mapping[str, Any] | None = None) -> Victim:
    """Build the detector of a config file or model-zoo name.

    Args:
        name: A config's path, or a name such as ``faster-rcnn_r50_fpn_1x_coco``.
        source: Its checkpoint replaces the zoo's weights, and is required with a config file.
        overrides: Changes to the config, by dotted key, as OpenMMLab's ``--cfg-options`` takes them.
    """
    entry = catalogue.find(name)
    settings = config.read(entry.config, overrides or {})
    checkpoint = source.checkpoint or catalogue.download(entry)
    state, classes = weights.read(checkpoint, trust=source.trust_checkpoint)
    model = config.build_model(settings)
    weights.load(model, state)
    victim = _adapt(model, settings, source, classes)
    victim.training = False
    return victim


def wrap(model: Any, source: Source, *, config_file: str | Path | None = None) -> Victim:
    """Adapt a detector that is already built, such as ``mmdet.apis.init_detector`` returns.

    Args:
        model: The detector. It is shared, not copied.
        source: What the user says about it.
        config_file: Where to read the test pipeline, if the model has no ``cfg``.
    """
    settings = getattr(model, "cfg", None) if config_file is None else config.read(Path(config_file), {})
    if settings is None:
        raise InputError(f"this {type(model).__name__} has no `cfg` to give its test pipeline: pass config_file=PATH")
    return _adapt(model, settings, source, (getattr(model, "dataset_meta", None) or {}).get("classes"))


def _adapt(model: Any, settings: Any, source: Source, saved_classes: Sequence[str] | None) -> Victim:
    family = lookup(_FAMILIES, model, "predict")
    # Sparse R-CNN is built as a two-stage detector, but its proposals are learned queries.
    if hasattr(getattr(model, "rpn_head", None), "init_proposal_features"):
        family = SparseVictim
    classes = source.classes or saved_classes or config.dataset_classes(settings)
    victim = family(model, Pipeline(config.pipeline_steps(settings), source.resize), classes)
    victim.architecture = settings.get("model")
    return victim
