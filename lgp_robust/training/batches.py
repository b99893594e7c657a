"""Training batches that depend on their number alone, so that a resumed run sees what an unbroken one would."""

from dataclasses import dataclass, field, replace

import numpy as np
from torch.utils import data

from lgp_robust.data import Dataset
from lgp_robust.data.augmentation import Augmentation
from lgp_robust.data.datamodule import DetectionDataModule
from lgp_robust.structures import Batch, Sample, from_bytes


@dataclass(frozen=True)
class Batches(data.Dataset[Batch]):
    """``count`` batches from number ``first`` on, for one of ``processes``. Each comes ``replay`` times in a row."""

    dataset: Dataset
    augmentation: Augmentation
    size: int
    count: int
    replay: int = 1
    seed: int = 0
    first: int = 0
    process: int = 0
    processes: int = 1
    _latest: dict[int, list[Sample]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Batch:
        start = ((self.first + index) // self.replay * self.processes + self.process) * self.size
        if start not in self._latest:
            self._latest.clear()
            self._latest[start] = [self._sample(number) for number in range(start, start + self.size)]
        # Callbacks change a batch's samples in place.
        return Batch([replace(sample) for sample in self._latest[start]])

    def _sample(self, number: int) -> Sample:
        epoch, place = divmod(number, len(self.dataset))
        seed = self.seed % 2**32
        record = self.dataset.records[np.random.default_rng([seed, 0, epoch]).permutation(len(self.dataset))[place]]
        assert record.objects is not None
        image, objects = self.augmentation(record.load(), record.objects, np.random.default_rng([seed, 1, number]))
        return Sample(record.name, from_bytes(image), objects)


class TrainingData(DetectionDataModule):
    """Each of Lightning's epochs is the next ``batches.count`` batches. The Trainer must reload it every epoch."""

    def __init__(self, batches: Batches, validation: Dataset, workers: int) -> None:
        super().__init__(validation, 1, workers)
        self.batches = batches

    def train_dataloader(self) -> data.DataLoader[Batch]:  # type: ignore[override]
        assert self.trainer is not None
        # After a resume, current_epoch is at first still that of the checkpoint.
        first = self.trainer.global_step * self.trainer.accumulate_grad_batches
        own = replace(self.batches, first=first, process=self.trainer.global_rank, processes=self.trainer.world_size)
        # Of this class, so that Lightning does not share out again what is already one process's.
        in_order: data.Sampler[int] = data.DistributedSampler(own, num_replicas=1, rank=0, shuffle=False)
        return data.DataLoader(own, batch_size=None, sampler=in_order, num_workers=self.workers)
