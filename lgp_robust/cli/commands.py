"""The commands. Each imports torch only once its arguments are read, so that ``--help`` is quick."""

import inspect
import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from lgp_robust.cli.arguments import parse
from lgp_robust.errors import AttackError, InputError, LgpRobustError

_CHECK_OPTIONS = ("checkpoint", "trust_checkpoint", "classes", "resize", "data", "images", "split")
_IMAGES_TO_CHOOSE_FROM = 4
_OUT_VARIABLE = "LGP_ROBUST_RUN_FOLDER"


def evaluate(words: Sequence[str]) -> None:
    """Attack a detector, and report its accuracy and the images' quality."""
    request = parse("evaluate", inspect.getdoc(evaluate) or "", words)
    from lgp_robust.cli import parts

    if request.attack.options.get("help"):
        for name in request.attack.names:
            _describe(parts.attack_class(name))
        return

    # All are built first, so that a mistake in the last does not surface hours in.
    attacks = [
        parts.build_attack(name, replace(request.options, budget=budget), request.attack.options)
        for name, budget in itertools.product(
            dict.fromkeys(request.attack.names), dict.fromkeys(request.budgets) or [None]
        )
    ]
    from lgp_robust.cli.evaluation import is_main_process, run
    from lgp_robust.module import IncompleteRunError
    from lgp_robust.results.terminal import print_results

    root = request.options.out or _new_folder(attacks[0].name, is_main_process())
    console = Console(highlight=False, quiet=not is_main_process())
    failures = []
    for attack in attacks:
        label = attack.name if attack.bound is None else f"{attack.name}-{attack.bound.kind}{attack.bound.value:g}"
        out = root / label if len(attacks) > 1 else root
        try:
            results = run(request.model.names[0], request.model.options, attack, replace(request.options, out=out))
        except IncompleteRunError as error:
            results = error.results
            failures.append(f"{label}: {error}")
        if results.images:
            print_results(results, console)
        console.print(Text(f"Results are in {out}"), soft_wrap=True)
    if failures:
        raise AttackError("\n".join(failures))


def check(words: Sequence[str]) -> None:
    """Test whether a model keeps the Victim contract, and say what is wrong if not."""
    request = parse("check", inspect.getdoc(check) or "", words, only=_CHECK_OPTIONS)
    import torch

    from lgp_robust.cli import parts
    from lgp_robust.structures import from_bytes
    from lgp_robust.victims.check import check_victim, clearest

    dataset = parts.build_dataset(request.options).limited(_IMAGES_TO_CHOOSE_FROM)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    victim = parts.build_victim(request.model.names[0], request.options, request.model.options).to(device)
    findings = check_victim(victim, clearest(victim, [from_bytes(each.load()).to(device) for each in dataset.records]))

    console = Console(highlight=False)
    for finding in findings:
        verdict = ("ok    ", "green") if finding.problem is None else ("FAIL  ", "bold red")
        console.print(Text.assemble(verdict, finding.clause, f": {finding.problem}" if finding.problem else ""))
    if broken := sum(finding.problem is not None for finding in findings):
        raise LgpRobustError(f"{broken} of {len(findings)} checks failed, so attack figures could not be trusted")


def _describe(attack: type) -> None:
    """The docstrings of an attack and its bases, which list the options, and each option's default."""
    print(*(inspect.getdoc(base) for base in attack.__mro__ if "__dataclass_fields__" in vars(base)), sep="\n\n")
    print("\nDefaults:")
    for name, parameter in inspect.signature(attack).parameters.items():
        print(f"    --attack.{name} {parameter.default}")


def _new_folder(name: str, main_process: bool) -> Path:
    """A folder under runs/ that does not exist yet. Lightning's other processes inherit the choice."""
    if main_process or _OUT_VARIABLE not in os.environ:
        stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        paths = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        os.environ[_OUT_VARIABLE] = next(path for path in paths if not Path(path).exists())
    return Path(os.environ[_OUT_VARIABLE])


COMMANDS = {"evaluate": evaluate, "check": check}


def dispatch(words: Sequence[str]) -> None:
    if words and words[0] in COMMANDS:
        COMMANDS[words[0]](words[1:])
    elif words and words[0] in ("-h", "--help"):
        print("usage: lgp-robust COMMAND [--help] [OPTIONS]\n")
        for name, command in COMMANDS.items():
            print(f"  {name:10}{inspect.getdoc(command)}")
    else:
        raise InputError(f"the first argument must be a command: {' or '.join(COMMANDS)}. See lgp-robust --help.")
