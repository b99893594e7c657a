"""Attacks, in plain torch. They know a detector only through the Victim contract."""

from lgp_robust.attacks.base import Attack
from lgp_robust.attacks.budget import Budget
from lgp_robust.attacks.fast import LGPFast
from lgp_robust.attacks.lgp import LGP
from lgp_robust.attacks.simple import NoAttack, Noise

__all__ = ["ATTACKS", "LGP", "Attack", "Budget", "LGPFast", "NoAttack", "Noise"]

ATTACKS: dict[str, type[Attack]] = {attack.name: attack for attack in (LGP, LGPFast, Noise, NoAttack)}
