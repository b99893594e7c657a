"""What an attack cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from lgp_robust.metrics.base import PerImageMetric, mean, names_for
from lgp_robust.structures import Cost


@dataclass(frozen=True)
class MeanCost:
    """Means over all images, those with nothing to attack included. ``targets_per_image`` is the paper's N_T."""

    seconds_per_image: float | None
    passes_per_image: float | None
    targets_per_image: float | None


class Effort(PerImageMetric[Cost]):
    """Seconds, detector passes and attacked targets per image."""

    higher_is_better = False

    def update(self, costs: Sequence[Cost], names: Sequence[str] | None = None) -> None:
        for cost, name in zip(costs, names_for(costs, names), strict=True):
            self.keep(name, cost)

    def summary(self) -> MeanCost:
        return mean_cost(list(self.records().values()))


def mean_cost(costs: Sequence[Cost]) -> MeanCost:
    return MeanCost(*(mean(getattr(cost, name) for cost in costs) for name in ("seconds", "passes", "targets")))
