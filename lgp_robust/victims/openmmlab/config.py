"""What an OpenMMLab config says: the model, the test pipeline and the class names."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine import Config, DefaultScope
from mmengine.registry import DATASETS, MODELS

from lgp_robust.errors import InputError


def read(path: Path, overrides: Mapping[str, Any]) -> Any:
    """A config file with its bases merged in. Configs are Python, so this runs the file."""
    with _blaming(f"config {path} cannot be read"):
        settings = Config.fromfile(path)
        settings.merge_from_dict(dict(overrides))
    if "model" not in settings:
        raise InputError(f"config {path} defines no model")
    return settings


def build_model(settings: Any) -> Any:
    """The config's detector, without weights and without fetching any for its backbone."""
    model = copy.deepcopy(settings.model)
    _make_standalone(model)
    if "data_preprocessor" in settings:
        model.setdefault("data_preprocessor", settings.data_preprocessor)
    with (
        DefaultScope.overwrite_default_scope(_scope(settings)),
        _blaming("the config's model cannot be built (it must be for mmdet 3 or mmrotate 1)"),
    ):
        return MODELS.build(model)


def pipeline_steps(settings: Any) -> Sequence[Mapping[str, Any]]:
    """The transforms that the framework's own inference applies."""
    steps: Sequence[Mapping[str, Any]] | None = _dataset(settings).get("pipeline")
    steps = steps or settings.get("test_pipeline")
    if not steps:
        raise InputError("the config has no test pipeline, in test_dataloader or as test_pipeline")
    return steps


def dataset_classes(settings: Any) -> Sequence[str]:
    """The class names of the data set that the config tests on."""
    dataset = _dataset(settings)
    metainfo = dataset.get("metainfo") or {}
    if "classes" not in metainfo and "type" in dataset:
        with DATASETS.switch_scope_and_registry(_scope(settings)) as registry:
            kind = dataset["type"]
            metainfo = getattr(registry.get(kind) if isinstance(kind, str) else kind, "METAINFO", {})
    classes: Sequence[str] | None = metainfo.get("classes")
    if not classes:
        raise InputError("neither the checkpoint nor the config names the classes: give --classes")
    # ("cat") for ("cat",) is a common slip in configs with one class.
    return [classes] if isinstance(classes, str) else classes


def _dataset(settings: Any) -> Mapping[str, Any]:
    """The innermost test data set, below any wrappers that repeat or join it."""
    dataset: Mapping[str, Any] = settings.get("test_dataloader") or settings.get("val_dataloader") or {}
    while "pipeline" not in dataset and (inner := dataset.get("dataset") or dataset.get("datasets")):
        dataset = inner if isinstance(inner, Mapping) else inner[0]
    return dataset


def _make_standalone(node: Any) -> None:
    """Remove the need for a network, and for other processes."""
    if isinstance(node, dict):
        if node.get("type") in ("SyncBN", "MMSyncBN"):
            node["type"] = "BN"
        # Most backbones fetch weights in `init_weights`, which is never called; timm's do when built.
        if node.get("pretrained"):
            node["pretrained"] = False if node["pretrained"] is True else None
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            _make_standalone(child)


def _scope(settings: Any) -> str:
    return settings.get("default_scope") or "mmdet"


@contextmanager
def _blaming(message: str) -> Iterator[None]:
    """A config is the user's code, so whatever it raises is an input error."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{message}: {type(error).__name__}: {error}") from error
