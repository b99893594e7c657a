"""Validation figures round by round: which round is best, and whether training has collapsed."""

from collections.abc import Sequence
from typing import NamedTuple

# Under this, robustness has not yet been gained, and its ups and downs are noise.
_GAINED = 0.05


class Round(NamedTuple):
    """mAP50 after so many weight steps. A history begins with the untrained model's."""

    step: int
    clean: float
    attacked: float


def best_round(history: Sequence[Round], floor: float, robust: bool = True) -> Round:
    """The most robust trained round that keeps ``floor`` of the first clean mAP50; failing that, the most accurate.

    Without ``robust`` it is always the most accurate. Of equals, the latest wins.
    """
    first, *trained = history
    kept = [each for each in trained if robust and each.clean >= floor * first.clean]
    if kept:
        return max(kept, key=lambda each: (each.attacked, each.clean, each.step))
    return max(trained, key=lambda each: (each.clean, each.step))


def collapse(history: Sequence[Round]) -> str | None:
    """A warning if the latest round has lost most of the robustness gained, while its clean accuracy holds."""
    latest, peak = history[-1], max(history[1:], key=lambda each: each.attacked, default=history[0])
    if peak.attacked < _GAINED or latest.attacked > peak.attacked / 2 or latest.clean < 0.9 * peak.clean:
        return None
    return (
        f"catastrophic overfitting: attacked mAP50 fell from {peak.attacked:.3f} at step {peak.step} to "
        f"{latest.attacked:.3f} at step {latest.step} while clean mAP50 held, so the model has learned to defeat the "
        "training attack alone; give that more steps, or lower the budget or the learning rate"
    )
