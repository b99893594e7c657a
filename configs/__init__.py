"""YAML recipes, which ``--config`` takes by name."""
