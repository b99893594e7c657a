"""Measure how easily an object detector is blinded. Names are imported on first use, to start quickly."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from lgp_robust.collector import uncollected

if TYPE_CHECKING:
    from lgp_robust.analysis.gate import Gate as Gate
    from lgp_robust.analysis.gate import assert_robust as assert_robust
    from lgp_robust.attacks import LGP as LGP
    from lgp_robust.attacks import LGPFast as LGPFast
    from lgp_robust.attacks import WorstCase as WorstCase
    from lgp_robust.attacks.aim import Aim as Aim
    from lgp_robust.boxes import HORIZONTAL as HORIZONTAL
    from lgp_robust.boxes import ROTATED as ROTATED
    from lgp_robust.callbacks import AttackCallback as AttackCallback
    from lgp_robust.callbacks import GateCallback as GateCallback
    from lgp_robust.callbacks import Schedule as Schedule
    from lgp_robust.cli.evaluation import evaluate as evaluate
    from lgp_robust.cli.finetuning import finetune as finetune
    from lgp_robust.data import read_dataset as read_dataset
    from lgp_robust.data.datamodule import DetectionDataModule as DetectionDataModule
    from lgp_robust.module import RobustnessModule as RobustnessModule
    from lgp_robust.robustness import Robustness as Robustness
    from lgp_robust.victims import Candidates as Candidates
    from lgp_robust.victims import Victim as Victim
    from lgp_robust.victims import load_victim as load_victim

# In the repository's own folder this source hides an installed copy, which is where callbacks and configs then are.
__path__ = pkgutil.extend_path(__path__, __name__)

_HOMES = {
    "Gate": "analysis.gate",
    "assert_robust": "analysis.gate",
    "Aim": "attacks.aim",
    "WorstCase": "attacks",
    "LGP": "attacks",
    "LGPFast": "attacks",
    "HORIZONTAL": "boxes",
    "ROTATED": "boxes",
    "AttackCallback": "callbacks",
    "GateCallback": "callbacks",
    "Schedule": "callbacks",
    "finetune": "cli.finetuning",
    "Robustness": "robustness",
    "evaluate": "cli.evaluation",
    "read_dataset": "data",
    "DetectionDataModule": "data.datamodule",
    "RobustnessModule": "module",
    "Candidates": "victims",
    "Victim": "victims",
    "load_victim": "victims",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with uncollected():
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
