"""The options of a run, declared once for the command line, YAML and ``evaluate``."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lgp_robust.errors import InputError


def _option(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Everything but the model and the attack. Each field's help text describes it."""

    checkpoint: Path | None = _option(None, "Weights to use in place of the published ones.")
    trust_checkpoint: bool = _option(False, "Let the checkpoint run the code that it pickles.")
    classes: list[str] | None = _option(
        None,
        "The model's class names in order, or a text file with one a line, where the weights carry none.",
    )
    resize: Literal["model", "none"] = _option(
        "model", "The detector's own test-time resize, or each image's native size as in the paper."
    )

    data: Path | None = _option(
        None,
        "COCO JSON, DOTA folder, YOLO data.yaml, or a folder of unlabelled images. Unset: demo photographs.",
    )
    images: Path | None = _option(None, "The image folder, where it is not beside the labels.")
    split: str | None = _option(None, "Which part of the data set, such as val.")
    class_map: dict[str, str | None] | None = _option(
        None, 'Data class names to the model\'s, as JSON: {"auto": "car", "tree": null}. null drops a class.'
    )
    count_difficult: bool = _option(False, "Score DOTA's difficult objects too, as mmrotate's data set does.")
    limit: int | None = _option(None, "Use a stable sample of this many images.")
    tile: int | None = _option(
        None, "Run the detector on tiles of this side, or 0 for never. Unset: 1024, for large DOTA scenes."
    )
    tile_overlap: int | None = _option(None, "Pixels that neighbouring tiles share. Unset: 200 in 1024.")

    budget: str | None = _option(None, "A hard bound per image: linf:LEVELS or psnr:DB. Repeat it for a curve.")
    seed: int | None = _option(None, "For attacks that draw random numbers. Unset: 0.")

    threshold: float = _option(0.5, "The operating score: for hidden and invented objects, and stand-in labels.")
    ap_rule: Literal["coco", "dota"] | None = _option(None, "How AP is computed. Unset: dota for rotated boxes.")
    max_detections: int = _option(100, "COCO's cap on detections per image and class.")
    fid: Literal["piq", "timm"] | None = _option(None, "Also measure FID, with these Inception weights.")

    batch_size: int = _option(1, "Images attacked together.")
    devices: int = _option(1, "GPUs to use, or processes where there is no GPU.")
    out: Path | None = _option(None, "Where to write. Unset: a new folder under runs/.")
    save_images: bool = _option(False, "Write the adversarial images as PNGs.")
    progress: bool = _option(True, "Show a progress bar.")

    def __post_init__(self) -> None:
        for name in ("checkpoint", "data", "images", "out"):
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, Path(path).expanduser())
        for name in ("limit", "batch_size", "devices", "max_detections"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{flag(name)} must be at least 1, not {value}")
        if not 0 < self.threshold < 1:
            raise InputError(f"--threshold is a score between 0 and 1, not {self.threshold}")
        if self.classes is not None:
            object.__setattr__(self, "classes", _class_names(self.classes))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _class_names(given: list[str] | str) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    if len(names) == 1 and Path(names[0]).suffix.lower() in (".txt", ".names"):
        try:
            names = Path(names[0]).read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"cannot read class names from {names[0]}: {error}") from error
    elif len(names) == 1:
        names = names[0].split(",")
    if not (names := [name.strip() for name in names if name.strip()]):
        raise InputError("--classes names no class")
    return names
