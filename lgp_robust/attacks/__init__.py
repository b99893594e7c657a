"""Attacks, in plain torch. They know a detector only through the Victim contract."""

from lgp_robust.attacks.base import Attack
from lgp_robust.attacks.baselines import (
    AFOG,
    CWA,
    DAG,
    MTD,
    PGD,
    RAP,
    PGDBox,
    PGDClass,
    TOGFabrication,
    TOGMislabeling,
    TOGUntargeted,
    TOGVanishing,
)
from lgp_robust.attacks.budget import Budget
from lgp_robust.attacks.fast import LGPFast
from lgp_robust.attacks.lgp import LGP
from lgp_robust.attacks.simple import NoAttack, Noise
from lgp_robust.attacks.worst_case import WorstCase

__all__ = ["ATTACKS", "LGP", "Attack", "Budget", "LGPFast", "NoAttack", "Noise", "WorstCase"]

ATTACKS: dict[str, type[Attack]] = {
    attack.name: attack
    for attack in (
        *(LGP, LGPFast, WorstCase),
        *(PGD, PGDClass, PGDBox, MTD, DAG, RAP, CWA, AFOG),
        *(TOGVanishing, TOGFabrication, TOGMislabeling, TOGUntargeted),
        *(Noise, NoAttack),
    )
}
