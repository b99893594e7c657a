"""LGP as published: Assigner, Attacker and Limiter."""

from lgp_robust.attacks.lgp.attack import LGP

__all__ = ["LGP"]
