"""The callback that saves the attacked images."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lgp_robust.data import output_names
from lgp_robust.results.pictures import as_pil
from lgp_robust.structures import Batch
from lgp_robust.writing import whole


class ImageExport(Callback):
    """Writes each validation and test image as it was scored, as a PNG.

    Args:
        folder: Where to write. Sub-folders in the names are kept.
        names: The names of all samples, which decide where a stem needs its old suffix to stay unique.
    """

    def __init__(self, folder: str | Path, names: Iterable[str]) -> None:
        self.paths = {name: Path(folder, path) for name, path in output_names(list(names)).items()}

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: int
    ) -> None:
        for sample in batch.samples:
            if sample.failure is None:
                with whole(self.paths[sample.name]) as draft:
                    as_pil(sample.image).save(draft, "PNG", compress_level=1)

    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]
