"""The record of a run, and how it is gathered and shown."""

from lgp_robust.results.record import Results

__all__ = ["Results"]
