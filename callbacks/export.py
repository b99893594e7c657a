"""The callback that saves the attacked images."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from PIL import Image

from lgp_robust.data import output_names
from lgp_robust.structures import Batch, to_bytes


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
                path = self.paths[sample.name]
                path.parent.mkdir(parents=True, exist_ok=True)
                # Two processes can hold the same image, so neither may leave half a file under the real name.
                draft = path.with_name(f".{path.name}.{trainer.global_rank}")
                pixels = to_bytes(sample.image).permute(1, 2, 0).cpu().numpy()
                Image.fromarray(pixels).save(draft, "PNG", compress_level=1)
                draft.replace(path)

    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]
