"""Detectors under attack: the Victim contract, and one adapter per framework."""

from lgp_robust.victims.base import Losses, ProposingVictim, TrainableVictim, TwoStageVictim, Victim
from lgp_robust.victims.candidates import Candidates
from lgp_robust.victims.loading import load_victim

__all__ = ["Candidates", "Losses", "ProposingVictim", "TrainableVictim", "TwoStageVictim", "Victim", "load_victim"]
