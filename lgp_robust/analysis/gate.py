"""The rule that passes or fails a run. Whatever it cannot judge, it refuses."""

import math
from dataclasses import dataclass

import numpy as np

from lgp_robust.analysis.comparable import paired_names, require_sound
from lgp_robust.analysis.resampling import Estimate, Part, Rankings, draws, map50_estimate, rankings_of, scenes_of
from lgp_robust.analysis.stored import Run, Source
from lgp_robust.errors import GateFailedError, InputError

DEFAULT_MAX_DROP = 0.05
# A drop must stand 1.96 errors clear of zero, and one of twice the allowance must do so 9 times in 10 (1.282 more).
_LARGEST_ERROR = 2 / (1.96 + 1.282)
# With fewer, a bootstrap has too little to draw from to know its own error.
_FEWEST_SCENES = 10
_SIMULATIONS = 5


@dataclass(frozen=True)
class Check:
    """One criterion: what was measured, with its interval, against its limit."""

    name: str
    estimate: Estimate
    limit: str
    passed: bool

    @property
    def measured(self) -> str:
        return f"{self.estimate.value:.3f} (95% interval {self.estimate.low:.3f} to {self.estimate.high:.3f})"

    def __str__(self) -> str:
        return f"{'pass' if self.passed else 'FAIL'}  {self.name} is {self.measured}; {self.limit}"


@dataclass(frozen=True)
class Verdict:
    """``subject`` says what was run. ``remarks`` are its warnings."""

    subject: str
    checks: tuple[Check, ...]
    remarks: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __str__(self) -> str:
        head = f"Robustness gate {'passed' if self.passed else 'FAILED'}: {self.subject}"
        return "\n".join([head, *map(str, self.checks), *(f"Warning: {remark}" for remark in self.remarks)])

    def enforce(self) -> None:
        if not self.passed:
            raise GateFailedError(str(self))


@dataclass(frozen=True, kw_only=True)
class Gate:
    """Limits on mAP50, in 0..1.

    Attributes:
        baseline: An earlier run on the same data, with the same attack and budget.
        max_drop: The largest allowed fall of attacked mAP50 from the baseline's, absolute. Unset: 0.05.
        min_map50: A floor on attacked mAP50.
        min_clean_map50: A floor on clean mAP50.
    """

    baseline: Source | None = None
    max_drop: float | None = None
    min_map50: float | None = None
    min_clean_map50: float | None = None

    def __post_init__(self) -> None:
        for name in ("max_drop", "min_map50", "min_clean_map50"):
            if (value := getattr(self, name)) is not None and not 0 < value <= 1:
                raise InputError(f"--{name.replace('_', '-')} is a mAP50 over 0 and at most 1, not {value}")
        if self.baseline is None and self.max_drop is not None:
            raise InputError("--max-drop needs a --baseline to drop from")
        if self.baseline is None and self.min_map50 is None:
            raise InputError(
                "give --baseline or --min-map50: without either, no loss of robustness could fail the gate"
            )

    def judge(self, results: Source) -> Verdict:
        """Raises InputError for a run that cannot be judged, or a gate that could not have failed."""
        run = Run.read(results)
        require_sound(run)
        floors: dict[Part, float | None] = {"adversarial": self.min_map50, "clean": self.min_clean_map50}
        checks = [_floor(run, part, floor) for part, floor in floors.items() if floor is not None]
        if self.baseline is not None:
            baseline = Run.read(self.baseline, "the baseline")
            require_sound(baseline)
            failed = not all(check.passed for check in checks)
            checks.append(_regression(run, baseline, self.max_drop or DEFAULT_MAX_DROP, failed))
        subject = f"{run.attack} at {run.budget} against {run.model}, {run['images']} images"
        return Verdict(subject, tuple(checks), tuple(run["warnings"].values()))


def assert_robust(
    results: Source,
    *,
    baseline: Source | None = None,
    max_drop: float | None = None,
    min_map50: float | None = None,
    min_clean_map50: float | None = None,
) -> None:
    """The gate as an assertion, for what ``evaluate`` returns or a results file. The options are ``Gate``'s."""
    __tracebackhide__ = True
    gate = Gate(baseline=baseline, max_drop=max_drop, min_map50=min_map50, min_clean_map50=min_clean_map50)
    gate.judge(results).enforce()


def _floor(run: Run, part: Part, floor: float) -> Check:
    name = "clean mAP50" if part == "clean" else "attacked mAP50"
    return Check(name, map50_estimate(rankings_of(run, part)), f"the floor is {floor:g}", run[part]["map50"] >= floor)


def _regression(run: Run, baseline: Run, allowed: float, failed_already: bool) -> Check:
    """Fails a drop that is both over the allowance and, by a paired bootstrap, more than noise."""
    names, baseline_names = paired_names(run, baseline)
    scenes = scenes_of(baseline_names)
    before, after = (
        Rankings.of(baseline, "adversarial", baseline_names, scenes),
        Rankings.of(run, "adversarial", names, scenes),
    )
    level, weights = float(before.map50()[0]), draws(before.scenes)
    resampled = before.map50(weights)
    drop = Estimate.of(level - float(after.map50()[0]), resampled - after.map50(weights))
    limit = f"at most {allowed:g} is allowed, from the baseline's {level:.3f}"
    check = Check("the drop in attacked mAP50", drop, limit, passed=drop.value <= allowed or drop.low <= 0)
    if failed_already or (not check.passed and before.scenes >= _FEWEST_SCENES):
        return check

    if level <= allowed:
        raise InputError(
            f"this gate could not fail: the baseline's attacked mAP50 is {level:.3f}, so it cannot drop by "
            f"{allowed:g}. Use a smaller budget, such as {_gentler(baseline.budget or '')}, or a smaller --max-drop."
        )
    # Two equal runs have no spread, however few the images, so the spread is also taken from a simulated drop.
    few = weights.shape[1] // _SIMULATIONS
    thinned = (before.thinned(2 * allowed / level, seed) for seed in range(_SIMULATIONS))
    simulated = np.mean([(resampled[:few] - each.map50(weights[:, :few])).var() for each in thinned]) ** 0.5
    # The measured spread matters only while it leaves room for a drop over the allowance.
    excess = max(drop.error * (drop.high > allowed), float(simulated)) / (_LARGEST_ERROR * allowed)
    if excess > 1 or before.scenes < _FEWEST_SCENES:
        needed = math.ceil(len(names) * max(1.1 * excess**2, _FEWEST_SCENES / before.scenes))
        raise InputError(
            f"{len(names)} images ({before.scenes} independent) are too few for this gate to show a drop of "
            f"{2 * allowed:g} reliably; the drop measured is {check.measured}. Use about {needed} images."
        )
    return check


def _gentler(budget: str) -> str:
    kind, _, number = budget.partition(":")
    if kind == "psnr":
        return f"psnr:{min(80, float(number) + 6):g}"
    return f"linf:{int(number) // 2}" if int(number) > 1 else "psnr:56"
