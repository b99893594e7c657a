"""A Metric that keeps one small record per image, so that no image can count twice."""

import pickle
import uuid
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import asdict
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, distributed
from torchmetrics import Metric

Record = TypeVar("Record")


class PerImageMetric(Metric, Generic[Record]):
    """Subclasses call ``keep`` from ``update``, and read ``records`` in ``summary``.

    Processes exchange whole records, because they may have seen different numbers of images, or none, and
    Lightning's sampler repeats images to even them out.
    """

    full_state_update = False
    is_differentiable = False
    packed: list[Tensor]

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False)
        # torchmetrics' states must be tensors, so each record is kept as its bytes.
        self.add_state("packed", default=[], dist_reduce_fx=None)

    @abstractmethod
    def summary(self) -> Any:
        """Every figure, as a dataclass."""

    def compute(self) -> dict[str, Tensor]:
        """The figures that exist, ready for ``log_dict``."""
        return _numbers(asdict(self.summary()))

    def keep(self, name: str | None, record: Record) -> None:
        """Keep an image's record. Of several with one name the first counts; an image without a name always does."""
        entry = f"~{len(self.packed):012d}-{uuid.uuid4()}" if name is None else name, record
        self.packed.append(torch.frombuffer(bytearray(pickle.dumps(entry)), dtype=torch.uint8))

    def records(self) -> dict[str, Record]:
        """The records of all processes, sorted by name. Every process must call it."""
        entries = [_unpacked(each) for each in self.packed]
        if distributed.is_available() and distributed.is_initialized():
            gathered: list[Any] = [None] * distributed.get_world_size()
            distributed.all_gather_object(gathered, entries)
            entries = [entry for part in gathered for entry in part]
        return dict(sorted(dict(reversed(entries)).items()))


def _unpacked(record: Tensor) -> Any:
    return pickle.loads(record.cpu().numpy().tobytes())


def _numbers(figures: Mapping[str, Any], prefix: str = "") -> dict[str, Tensor]:
    flat = {}
    for name, value in figures.items():
        if isinstance(value, Mapping):
            flat.update(_numbers(value, f"{prefix}{name}/"))
        elif value is not None:
            flat[prefix + name] = torch.tensor(value, dtype=torch.float32)
    return flat


def names_for(images: Sized, names: Sequence[str] | None) -> Sequence[str | None]:
    return [None] * len(images) if names is None else names


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that exist, or None."""
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
