"""Measurements behind the figures in the docs. Run them as modules, from the repository root."""
