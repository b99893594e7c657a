"""A data set as Lightning's loaders."""

from collections.abc import Sequence
from itertools import chain

from lightning import LightningDataModule
from torch.utils import data

from lgp_robust.data.dataset import Dataset, Record
from lgp_robust.errors import InputError
from lgp_robust.structures import Batch, Sample, from_bytes


class DetectionDataModule(LightningDataModule):
    """Loaders of ``Batch``es that decode each image when it is needed.

    Evaluation batches hold images of one size, which a victim runs in one call. Training batches are
    shuffled, and of mixed sizes. Under DDP, Lightning repeats batches to even out the processes, so count
    each name once.

    Args:
        workers: Processes that decode images; 0 decodes in the main one.
    """

    def __init__(self, dataset: Dataset, batch_size: int = 1, workers: int = 0) -> None:
        super().__init__()
        if batch_size < 1 or workers < 0:
            raise InputError(f"need a batch size of 1 or more and 0 or more workers, not {batch_size} and {workers}")
        self.dataset = dataset
        self.batch_size = batch_size
        self.workers = workers

    def train_dataloader(self) -> data.DataLoader[list[Sample]]:
        return self._loader([[record] for record in self.dataset.records], self.batch_size, shuffle=True)

    def val_dataloader(self) -> data.DataLoader[list[Sample]]:
        # Each item is a whole batch, so any sampler that Lightning puts in keeps the sizes together.
        groups: list[list[Record]] = []
        filling: dict[tuple[int, int], list[Record]] = {}
        for record in self.dataset.records:
            if record.size not in filling or len(filling[record.size]) == self.batch_size:
                filling[record.size] = []
                groups.append(filling[record.size])
            filling[record.size].append(record)
        return self._loader(groups, 1, shuffle=False)

    def test_dataloader(self) -> data.DataLoader[list[Sample]]:
        return self.val_dataloader()

    def predict_dataloader(self) -> data.DataLoader[list[Sample]]:
        return self.val_dataloader()

    def _loader(self, groups: list[list[Record]], count: int, shuffle: bool) -> data.DataLoader[list[Sample]]:
        return data.DataLoader(
            _Groups(groups), batch_size=count, shuffle=shuffle, num_workers=self.workers, collate_fn=_batch
        )


class _Groups(data.Dataset[list[Sample]]):
    def __init__(self, groups: Sequence[Sequence[Record]]) -> None:
        self.groups = groups

    def __getitem__(self, index: int) -> list[Sample]:
        return [Sample(record.name, from_bytes(record.load()), record.objects) for record in self.groups[index]]

    def __len__(self) -> int:
        return len(self.groups)


def _batch(groups: list[list[Sample]]) -> Batch:
    return Batch(list(chain.from_iterable(groups)))
