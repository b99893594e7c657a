"""Helpers for tests that run the commands."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODEL = "python:tests.toy.Toy"


def pngs(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*.png")}


def read(path):
    """Strict JSON, or None where there is no file."""
    return json.loads(path.read_text(), parse_constant=pytest.fail) if path.exists() else None


def figures(results):
    """All that two runs of the same thing must share: everything but times and settings."""
    if isinstance(results, dict):
        return {key: figures(value) for key, value in results.items() if not key.startswith(("seconds", "settings"))}
    return results
