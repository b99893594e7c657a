"""The options of a run, declared once for the command line, YAML and Python."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args

from lgp_robust.errors import InputError

# Those that each model in a list may have its own of.
MODEL_OPTIONS = ("checkpoint", "classes", "resize", "trust_checkpoint")


def option(default: Any, text: str, **flag: Any) -> Any:
    """A field with its help, and what argparse needs to know about its flag."""
    return field(default=default, metadata={"help": text, "flag": flag})


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The detector and the data, which every command needs. Each field's help text describes it."""

    checkpoint: Path | None = option(None, "Weights to use in place of the published ones.")
    trust_checkpoint: bool = option(False, "Let the checkpoint run the code that it pickles.")
    classes: list[str] | None = option(
        None,
        "The model's class names in order, or a text file with one a line, where the weights carry none.",
        nargs="+",
    )
    resize: Literal["model", "none"] = option(
        "model", "The detector's own test-time resize, or each image's native size as in the paper."
    )
    data: Path | None = option(
        None, "COCO JSON, DOTA folder, YOLO data.yaml, or a folder of unlabelled images. Unset: demo photographs."
    )
    images: Path | None = option(None, "The image folder, where it is not beside the labels.")
    split: str | None = option(None, "Which part of the data set, such as val.")

    def __post_init__(self) -> None:
        for each in fields(self):
            if Path in get_args(each.type) and (path := getattr(self, each.name)) is not None:
                object.__setattr__(self, each.name, Path(path).expanduser())
        if self.classes is not None:
            object.__setattr__(self, "classes", _class_names(self.classes))

    def require(self, rule: str, least: float, most: float, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InputError(f"{flag(name)} must be {rule}, not {value}")


@dataclass(frozen=True, kw_only=True)
class Common(Inputs):
    """What evaluating and fine-tuning share."""

    class_map: dict[str, str | None] | None = option(
        None, 'Data class names to the model\'s, as JSON: {"auto": "car", "tree": null}. null drops a class.'
    )
    count_difficult: bool = option(False, "Score DOTA's difficult objects too, as mmrotate's data set does.")
    limit: int | None = option(None, "Use a stable sample of this many images.")
    tile: int | None = option(
        None, "Run the detector on tiles of this side, or 0 for never. Unset: 1024, for large DOTA scenes."
    )
    tile_overlap: int | None = option(None, "Pixels that neighbouring tiles share. Unset: 200 in 1024.")

    budget: str | None = option(
        None, "A hard bound per image: linf:LEVELS or psnr:DB. In evaluate, repeat it for a curve.", action="append"
    )
    seed: int | None = option(None, "For whatever draws random numbers. Unset: 0.")

    threshold: float = option(0.5, "The operating score: for hidden and invented objects, and stand-in labels.")
    ap_rule: Literal["coco", "dota"] | None = option(None, "How AP is computed. Unset: dota for rotated boxes.")
    max_detections: int = option(100, "COCO's cap on detections per image and class.")

    batch_size: int = option(1, "Images handled together on each device.")
    devices: int = option(1, "GPUs to use, or processes where there is no GPU. torchrun sets it by itself.")
    out: Path | None = option(None, "Where to write. Unset: a folder under runs/.")
    progress: bool = option(True, "Show a progress bar.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("at least 1", 1, float("inf"), "limit", "batch_size", "devices", "max_detections")
        if not 0 < self.threshold < 1:
            raise InputError(f"--threshold is a score between 0 and 1, not {self.threshold}")


@dataclass(frozen=True, kw_only=True)
class Options(Common):
    """Those of ``evaluate``, besides the model and the attack."""

    only_classes: list[str] | None = option(None, "Attack only the objects of these classes.", nargs="+")
    only_objects: dict[str, list[tuple[float, float]]] | None = option(
        None, 'Attack only the objects under these points, as JSON: {"a.jpg": [[120, 80]]}.'
    )
    region: str | None = option(None, "Change only objects[:SCALE], background[:SCALE] or box:X1,Y1,X2,Y2.")
    unrounded: bool = option(False, "Score images without rounding them to 8 bits, as the paper does.")
    saved: Path | None = option(None, "A folder of adversarial images to start from. --attack none just scores them.")
    jpeg: int | None = option(None, "The detector sees every image after JPEG compression at this quality.")
    fid: Literal["piq", "timm"] | None = option(
        None, "Also measure FID, with these Inception weights.", nargs="?", const="piq"
    )
    save_images: bool = option(False, "Write the adversarial images as PNGs.")
    save_detections: bool = option(False, "Write the detections in COCO's or DOTA's result format.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("a quality from 1 to 100", 1, 100, "jpeg")
        if self.only_classes is not None:
            object.__setattr__(self, "only_classes", _class_names(self.only_classes))

    @staticmethod
    def within(other: Common, **changes: Any) -> "Options":
        """Those that another command's options share with these."""
        known = {each.name for each in fields(Options)}
        return Options(**{name: value for name, value in vars(other).items() if name in known} | changes)


@dataclass(frozen=True, kw_only=True)
class TransferOptions(Options):
    """Those of ``transfer``, besides the models and the attack."""

    combine: list[str] | None = option(
        None, "Sources to attack one after another, by their places in the list, such as 2+1.", nargs="+"
    )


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
        raise InputError(f"{given!r:.80} names no class")
    return names
