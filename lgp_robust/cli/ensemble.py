"""``worst-case`` over a whole data set: each member is a run of its own, and the worst set of images counts."""

import shutil
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from lgp_robust.attacks import WorstCase
from lgp_robust.attacks.loop import ZERO_GRADIENT
from lgp_robust.callbacks.saved import SavedImages
from lgp_robust.cli import launch
from lgp_robust.cli.bench import Bench
from lgp_robust.cli.folder import IMAGES, is_main_process
from lgp_robust.data import output_names
from lgp_robust.results.scored import Scored
from lgp_robust.results.worst_case import Worst, survival, worst_of
from lgp_robust.writing import whole


def score_worst_case(
    bench: Bench, attack: WorstCase, saved: SavedImages | None, export: Path | None, work: Path | None
) -> tuple[Worst | None, dict[str, str]]:
    """The outcome, unless every image failed, and the failures. The arguments are as ``Bench.score``'s."""
    members = attack.members(bench.victim)
    tried: dict[str, dict[str, Scored]] = {label: {} for label in members}
    seen: dict[str, set[str]] = {label: set() for label in members}
    without_gradient: Counter[str] = Counter()
    failures: dict[str, str] = {}
    unbroken = set(bench.digests)

    def run(label: str, wanted: Collection[str]) -> None:
        if not (names := set(wanted) - seen[label] - failures.keys()):
            return
        seen[label] |= names
        own = work and work / label
        images = export and own and own / IMAGES
        for name, record in bench.score(members[label], f"{attack.name}: {label}", names, saved, images, own).items():
            if isinstance(record, Scored):
                tried[label][name] = record
                unbroken.difference_update([] if survival(record).hits else [name])
            elif record == ZERO_GRADIENT:
                without_gradient[label] += 1
            else:
                failures[name] = f"{label}: {record}"

    for label in members:
        run(label, unbroken)
    # While any hit is left, false detections in the broken images bear on mAP too. Only if every member has had
    # every image is the result sure to be no higher than that member's own.
    if unbroken - failures.keys():
        for label in members:
            run(label, bench.digests)

    tried = {
        label: {name: each for name, each in images.items() if name not in failures} for label, images in tried.items()
    }
    if not any(tried.values()):
        return None, failures
    worst = worst_of(tried, without_gradient, bench.scoring)
    if export is not None and work is not None and is_main_process():
        files = output_names(bench.digests)
        for name, label in worst.chosen.items():
            with whole(export / files[name]) as draft:
                shutil.copyfile(work / label / IMAGES / files[name], draft)
    # Another run may be about to read those images.
    launch.barrier()
    return worst, failures
