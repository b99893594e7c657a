"""A detector and a data set, loaded once, on which any number of attacks are run."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from lgp_robust.attacks import Attack, NoAttack
from lgp_robust.attacks.aim import Aim
from lgp_robust.callbacks import AttackCallback, ImageExport
from lgp_robust.callbacks.independent import Independent
from lgp_robust.callbacks.memory import ReleaseMemory
from lgp_robust.callbacks.progress import ImageProgress
from lgp_robust.callbacks.resume import Resume
from lgp_robust.callbacks.saved import SavedImages
from lgp_robust.cli import launch, parts, provenance
from lgp_robust.cli.options import Options
from lgp_robust.data import Dataset
from lgp_robust.data.datamodule import DetectionDataModule
from lgp_robust.data.dataset import name_hash
from lgp_robust.errors import InputError
from lgp_robust.module import RobustnessModule
from lgp_robust.results.journal import Journal
from lgp_robust.results.scored import Record, Scored, digest_of
from lgp_robust.structures import Batch, Detections
from lgp_robust.victims.jpeg import JpegVictim

_PICTURED = 8


class Bench:
    """Everything that can be wrong with the inputs is found on making one.

    Attributes:
        victim: The ``detector``, behind JPEG compression where that is asked for.
        digests: Of each image's pixels and labels, by name.
        fingerprint: Of the detector.
    """

    def __init__(
        self, model: object, model_options: Mapping[str, Any], options: Options, dataset: Dataset | None = None
    ) -> None:
        launch.check_devices(options.devices)
        dataset = parts.build_dataset(options) if dataset is None else dataset
        dataset = (dataset.counting_difficult() if options.count_difficult else dataset).limited(options.limit)
        pixels = dataset.verify()
        victim = parts.build_victim(model, options, model_options)
        self.options = options
        self.dataset = dataset.for_model(victim.classes, victim.box_type, options.class_map)
        self.detector = parts.tiled(victim, self.dataset, options)
        self.victim = self.detector if options.jpeg is None else JpegVictim(self.detector, options.jpeg)
        self.config = provenance.config(model, model_options, options)
        self.digests = {record.name: digest_of(pixels[record.name], record.objects) for record in self.dataset.records}
        self.fingerprint = provenance.fingerprint(self.victim, model_options)
        self.aim = self._aim()
        self.module = _Collecting(
            self.victim,
            threshold=options.threshold,
            scored=self.dataset.scored,
            ap_rule=options.ap_rule,
            max_detections=options.max_detections,
            fid=options.fid,
        )
        self.scoring = self.module.scoreboard.scoring
        if options.out is not None:
            wanted = [record.name for record in self.dataset.records if record.objects is None or len(record.objects)]
            self.module.scoreboard.pictured = set(sorted(wanted, key=name_hash)[:_PICTURED])

    def score(
        self,
        attack: Attack,
        label: str,
        names: Container[str] | None = None,
        saved: SavedImages | None = None,
        export: Path | None = None,
        journal: Path | None = None,
    ) -> dict[str, Record]:
        """Attack and score the images, or those of some names. Every process gets all the records.

        Args:
            saved: Adversarial images to start from.
            export: Where to write the attacked images.
            journal: Where finished images are recorded, and are looked for first.
        """
        data = DetectionDataModule(
            self.dataset if names is None else self.dataset.named(names), self.options.batch_size
        )
        callbacks: list[Callback] = [Independent(), *([saved] if saved else [])]
        if not (saved and attack == NoAttack(seed=attack.seed)):
            callbacks.append(AttackCallback(attack, aim=self.aim))
        paths: dict[str, Path] = {}
        if export is not None:
            callbacks.append(exporter := ImageExport(export, self.digests))
            paths = exporter.paths
        resume = journal and Resume(Journal(journal), data, lambda name: not paths or paths[name].is_file())
        callbacks += [resume] if resume else []
        callbacks += [ImageProgress(label, data)] if self.options.progress else []

        self.module.scoreboard.reset()
        with launch.quiet_lightning(), launch.left_as_found(self.victim):
            launch.trainer(self.options.devices, callbacks=[*callbacks, ReleaseMemory()]).test(
                self.module, data, verbose=False
            )
        records = {**(resume.earlier if resume else {}), **self.module.scoreboard.records()}
        self.module.clean |= {name: each.clean for name, each in records.items() if isinstance(each, Scored)}
        return records

    def _aim(self) -> Aim | None:
        if self.options.only_classes is None and self.options.only_objects is None:
            return None
        aim = Aim(self.options.only_classes or (), self.options.only_objects or {})
        if unknown := aim.points.keys() - self.digests.keys():
            raise InputError(f"--only-objects names {min(unknown)}, which is not among the images")
        labelled = [(record.name, record.objects) for record in self.dataset.records if record.objects is not None]
        if labelled and not sum(aim.chosen(objects, self.victim.classes, name).sum() for name, objects in labelled):
            raise InputError("the data holds no object of the classes in --only-classes")
        return aim


class _Collecting(RobustnessModule):
    """Leaves the figures to its caller, and runs the detector on each clean image once for all attacks."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.clean: dict[str, Detections] = {}

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        for sample in batch.samples:
            if sample.name in self.clean:
                sample.clean_detections = self.clean[sample.name].to(self.device)
        return batch

    def on_test_epoch_end(self) -> None:
        pass
