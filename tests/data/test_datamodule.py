import pytest
import torch
from lightning import LightningModule, Trainer
from torch.utils.data import DistributedSampler

from lgp_robust.data import read_dataset
from lgp_robust.data.datamodule import DetectionDataModule
from lgp_robust.errors import InputError
from tests.data.files import write_image


@pytest.fixture
def dataset(tmp_path):
    for seed, name in enumerate("abcde"):
        write_image(tmp_path / f"{name}.png", (8, 6) if name in "bd" else (6, 8), seed)
    return read_dataset(tmp_path)


def names(batch):
    return "".join(sample.name[0] for sample in batch.samples)


@pytest.mark.parametrize("workers", [0, 1])
def test_evaluation_batches_hold_one_size_and_the_files_pixels(dataset, tmp_path, workers):
    loader = DetectionDataModule(dataset, batch_size=2, workers=workers).test_dataloader()
    # Written after the loader is made, so only a loader that decodes late can see it.
    pixels = write_image(tmp_path / "a.png", (6, 8), seed=9)
    batches = list(loader)
    assert [names(batch) for batch in batches] == ["ac", "bd", "e"]
    assert torch.equal(batches[0].samples[0].image, torch.from_numpy(pixels).permute(2, 0, 1) / 255)


def test_each_training_epoch_has_every_image_in_a_new_order(dataset):
    loader = DetectionDataModule(dataset, batch_size=2).train_dataloader()
    epochs = [[names(batch) for batch in loader] for _ in range(4)]
    assert all(sorted("".join(epoch)) == list("abcde") and len(epoch) == 3 for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) > 1


class Names(LightningModule):
    def predict_step(self, batch, index):
        return names(batch)


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
@pytest.mark.parametrize(("rank", "expected"), [(0, ["ac", "e"]), (1, ["bd", "ac"])])
def test_lightning_shares_out_whole_batches(dataset, monkeypatch, rank, expected):
    trainer = Trainer(accelerator="cpu", barebones=True)
    # The loader is rebuilt as it is under DDP, without the cost of starting processes.
    sampler = DistributedSampler(range(3), num_replicas=2, rank=rank, shuffle=False)
    monkeypatch.setattr(trainer._data_connector, "_resolve_sampler", lambda *args, **options: sampler)
    assert trainer.predict(Names(), datamodule=DetectionDataModule(dataset, batch_size=2)) == expected


def test_a_batch_size_of_zero_is_refused(dataset):
    with pytest.raises(InputError, match="batch size"):
        DetectionDataModule(dataset, batch_size=0)
