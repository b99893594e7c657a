"""The attacks that LGP is compared with."""

from lgp_robust.attacks.baselines.afog import AFOG
from lgp_robust.attacks.baselines.cwa import CWA
from lgp_robust.attacks.baselines.dag import DAG
from lgp_robust.attacks.baselines.pgd import MTD, PGD, PGDBox, PGDClass
from lgp_robust.attacks.baselines.rap import RAP
from lgp_robust.attacks.baselines.tog import TOGFabrication, TOGMislabeling, TOGUntargeted, TOGVanishing

__all__ = [
    "AFOG",
    "CWA",
    "DAG",
    "MTD",
    "PGD",
    "RAP",
    "PGDBox",
    "PGDClass",
    "TOGFabrication",
    "TOGMislabeling",
    "TOGUntargeted",
    "TOGVanishing",
]
