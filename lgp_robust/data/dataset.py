"""A data set as every reader leaves it: labels in memory, pixels on disk."""

import hashlib
from collections.abc import Container, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from lgp_robust.boxes import HORIZONTAL, BoxType
from lgp_robust.data.classes import match_classes
from lgp_robust.data.files import raise_all
from lgp_robust.data.images import image_size, read_image
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects, hashed_pixels

# Few, because each holds a decoded image, and an aerial scene can take hundreds of megabytes.
_DECODERS = 4


@dataclass(frozen=True)
class Record:
    """One image of a data set.

    Attributes:
        name: Unique in its data set: the file's path below the image folder, with ``/`` separators.
        size: Height and width of the frame that the labels are in.
        objects: The labels, or None where the data has none.
        hulls: For rotated objects, ``[N, 4]`` boxes around the corners as labelled. The hull of the rectangle
            that was fitted to them is larger.
        problem: Why the image cannot be used, where reading the data set showed that already.
        id: COCO's, for result files.
    """

    name: str
    path: Path
    size: tuple[int, int]
    objects: Objects | None
    hulls: Tensor | None = None
    problem: str | None = None
    id: int | str | None = None

    @classmethod
    def measured(cls, name: str, path: Path) -> Self:
        """An unlabelled record, sized by the file's header. A bad file is left for ``verify`` to list."""
        try:
            return cls(name, path, image_size(path), None)
        except InputError as error:
            return cls(name, path, (0, 0), None, problem=str(error))

    def load(self) -> Tensor:
        """RGB ``[3, H, W]`` uint8, in the labels' frame."""
        if self.problem:
            raise InputError(self.problem)
        image = read_image(self.path)
        _, height, width = image.shape
        if (height, width) != self.size:
            turned = (
                "; if the labels were drawn without the image's EXIF rotation, remove that tag"
                if (width, height) == self.size
                else ""
            )
            raise InputError(
                f"{self.path}: the image is {width} wide and {height} high, but its labels are for "
                f"{self.size[1]} by {self.size[0]}{turned}"
            )
        return image

    def keeping(self, rows: Tensor) -> Self:
        """With only some of its objects."""
        return replace(
            self,
            objects=None if self.objects is None else self.objects[rows],
            hulls=None if self.hulls is None else self.hulls[rows],
        )


@dataclass(frozen=True)
class Dataset:
    """Images and their labels.

    Attributes:
        format: ``coco``, ``dota``, ``yolo``, or ``folder`` for images without labels.
        classes: The name of each label.
        notes: What the user should know about how the files were read.
        scored: The labels that the data covers. An object of another class may be there without a label.
        ids: What the data calls each label in result files: COCO's category id, or DOTA's name.
    """

    format: str
    classes: tuple[str, ...]
    box_type: BoxType
    records: tuple[Record, ...]
    notes: tuple[str, ...] = ()
    scored: tuple[int, ...] = ()
    ids: Mapping[int, int | str] = field(default_factory=dict)

    @property
    def labelled(self) -> bool:
        return self.format != "folder"

    def __len__(self) -> int:
        return len(self.records)

    def limited(self, count: int | None) -> Self:
        """A sample that depends only on the images' names, and that holds every smaller one."""
        if count is None:
            return self
        if count < 1:
            raise InputError(f"--limit must be at least 1, not {count}")
        return self.named(set(sorted((record.name for record in self.records), key=name_hash)[:count]))

    def named(self, names: Container[str]) -> Self:
        return replace(self, records=tuple(record for record in self.records if record.name in names))

    def verify(self) -> dict[str, "hashlib._Hash"]:
        """Decode every image, and raise one error for all that are missing, damaged or of the wrong size.

        Returns the hash of each one's pixels, by name.
        """

        def hashed(record: Record) -> "hashlib._Hash | str":
            try:
                return hashed_pixels(record.load())
            except InputError as error:
                return str(error)

        with ThreadPoolExecutor(_DECODERS) as pool:
            found = dict(zip((record.name for record in self.records), pool.map(hashed, self.records), strict=True))
        raise_all("images that cannot be used", [each for each in found.values() if isinstance(each, str)])
        return {name: each for name, each in found.items() if not isinstance(each, str)}

    def counting_difficult(self) -> Self:
        """With DOTA's difficult objects attacked and scored like the others, as mmrotate does by default."""
        if self.format != "dota":
            raise InputError(f"only DOTA labels mark objects as difficult, and this data is {self.format}")
        records = tuple(
            replace(record, objects=replace(objects, ignored=torch.zeros_like(objects.ignored)))
            for record in self.records
            if (objects := record.objects) is not None
        )
        return replace(self, records=records, notes=(*self.notes, "difficult objects count like the others"))

    def for_model(
        self, classes: Sequence[str], box_type: BoxType, class_map: Mapping[str, str | None] | None = None
    ) -> Self:
        """The same objects with a model's labels and kind of box.

        Args:
            classes: The model's class names, which the data's are matched to.
            class_map: From a name in the data to one of the model's, or to None to drop that class.
        """
        notes = list(self.notes)
        if self.labelled and box_type.dims != self.box_type.dims:
            if box_type.dims != HORIZONTAL.dims:
                raise InputError(
                    f"the model predicts {box_type} boxes, but the {self.format} labels are {self.box_type} "
                    "and cannot score them; use DOTA or YOLO-OBB labels"
                )
            notes.append("rotated labels are scored as the horizontal boxes around them")

        present = {
            label for record in self.records if record.objects is not None for label in record.objects.labels.tolist()
        }
        names = [self.classes[label] for label in sorted({*self.scored, *present})]
        used = [self.classes[label] for label in sorted(present)]
        labels = match_classes(names, used, classes, class_map or {})
        if used and not labels.keys() & used:
            raise InputError("--class-map drops every object, so there is nothing to score")
        if renamed := [f"{n} as {classes[labels[n]]}" for n in used if n in labels and classes[labels[n]] != n]:
            notes.append(f"classes scored under the model's name: {', '.join(renamed)}")
        if dropped := [name for name in used if name not in labels]:
            notes.append(f"classes dropped by --class-map: {', '.join(dropped)}")

        table = torch.tensor([labels.get(name, -1) for name in self.classes], dtype=torch.long)
        return replace(
            self,
            classes=tuple(classes),
            box_type=box_type,
            records=tuple(_relabelled(record, table, box_type) for record in self.records),
            notes=tuple(notes),
            scored=tuple(sorted(set(labels.values())) if self.labelled else range(len(classes))),
            ids={
                new: self.ids[old]
                for old, new in reversed(list(enumerate(table.tolist())))
                if new >= 0 and old in self.ids
            },
        )


def name_hash(name: str) -> str:
    """The same on every machine and in every process, unlike ``hash``."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()


def _relabelled(record: Record, table: Tensor, box_type: BoxType) -> Record:
    if (objects := record.objects) is None:
        return record
    labels = table[objects.labels]
    if objects.box_type.dims == box_type.dims:
        record = replace(record, objects=replace(objects, labels=labels))
    else:
        hulls = objects.box_type.hulls(objects.boxes) if record.hulls is None else record.hulls
        record = replace(record, objects=Objects.of(hulls, labels, objects.ignored), hulls=None)
    return record if (labels >= 0).all() else record.keeping(labels >= 0)
