"""YAML files of options, and the recipes that ship with the package."""

import re
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from lgp_robust.errors import InputError


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, where PyYAML would keep the last without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        for place, key in enumerate(keys):
            if key.value in (each.value for each in keys[:place]):
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


# YAML 1.1 wants a dot and a sign, and would leave 1e-4 as text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def load_value(text: str | bytes) -> Any:
    return yaml.load(text, _Loader)


def recipes() -> dict[str, Path]:
    """By name, such as ``ci`` or ``paper/table1-coco``."""
    root = Path(str(resources.files("lgp_robust.configs")))
    return {path.relative_to(root).with_suffix("").as_posix(): path for path in sorted(root.rglob("*.yaml"))}


def read_config(name: str) -> dict[str, Any]:
    """A YAML file, or a recipe, which may be named by its path in the repository from any folder."""
    path = Path(name).expanduser()
    source = path if path.is_file() else recipes().get(name.removeprefix("configs/").removesuffix(".yaml"))
    if source is None:
        raise InputError(f"config {name} is not a file, nor one of the recipes: {', '.join(recipes())}")
    try:
        options = load_value(source.read_bytes())
    except OSError as error:
        raise InputError(f"config {name}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise InputError(f"config {name} is not valid YAML: {error}") from error
    if not isinstance(options, dict):
        raise InputError(f"config {name} must hold `option: value` lines")
    return {str(key): value for key, value in options.items()}
