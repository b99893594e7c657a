"""The commands. Each imports torch only once its arguments are read, so that ``--help`` is quick."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from lgp_robust.cli import folder
from lgp_robust.cli.arguments import DEFAULT_ATTACK, DEFAULT_MODEL, Flags, Request, parse
from lgp_robust.cli.options import Inputs, Options, TransferOptions, flag
from lgp_robust.cli.recipe import DEFAULT_TRAINING_ATTACK, Recipe
from lgp_robust.collector import uncollected
from lgp_robust.errors import GateFailedError, InputError, LgpRobustError
from lgp_robust.writing import write_text

_IMAGES_TO_CHOOSE_FROM = 4


def evaluate(words: Sequence[str]) -> None:
    """Attack a detector, and report its accuracy and the images' quality."""
    request = parse(*_named(evaluate), words, Options, {"model": DEFAULT_MODEL, "attack": DEFAULT_ATTACK})
    if _described_attacks(request):
        return
    with uncollected():
        from lgp_robust.cli import parts

        attacks = parts.build_attacks(request.groups["attack"], request.budgets, request.options)
        from lgp_robust.cli.series import evaluate_all

    with folder.claimed(request.options.out, next(iter(attacks.values())).name, words) as root:
        evaluate_all(parts.by_label(request.groups["model"].each()), attacks, request.options, root)


def finetune(words: Sequence[str]) -> None:
    """Harden a detector by training it on adversarial images."""
    request = parse(*_named(finetune), words, Recipe, {"model": DEFAULT_MODEL, "attack": DEFAULT_TRAINING_ATTACK})
    if _described_attacks(request):
        return
    with uncollected():
        from lgp_robust.cli.finetuning import finetune_request

    with folder.claimed(request.options.out, "finetune", words) as root:
        finetune_request(request, root)


def transfer(words: Sequence[str]) -> None:
    """Make images on some detectors, and score them on others."""
    request = parse(
        *_named(transfer), words, TransferOptions, {"source": None, "target": None, "attack": DEFAULT_ATTACK}
    )
    if _described_attacks(request):
        return
    with uncollected():
        from lgp_robust.cli import parts
        from lgp_robust.cli.transfer import transfer as run

    attacks = parts.build_attacks(request.groups["attack"], request.budgets, request.options)
    with folder.claimed(request.options.out, "transfer", words) as root:
        run(request.groups["source"].each(), request.groups["target"].each(), attacks, request.options, root)


def gate(words: Sequence[str]) -> None:
    """Pass or fail a run, against floors and a baseline."""
    parser = _parser(gate, "Exit status: 0 passed, 1 failed, 2 refused or any other error.")
    parser.add_argument("results", help="A results.json, or its folder.")
    parser.add_argument("--baseline", help="An earlier run with the same data, attack and budget.")
    parser.add_argument("--max-drop", help="The largest allowed fall in attacked mAP50. Default: 0.05.")
    parser.add_argument("--min-map50", help="A floor on attacked mAP50, in 0..1.")
    parser.add_argument("--min-clean-map50", help="A floor on clean mAP50.")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="Write JUnit XML.")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="Write a summary for a pull request.")
    limits = vars(parser.parse_args(words))
    from lgp_robust.analysis import formats
    from lgp_robust.analysis.gate import Gate, Verdict

    results, baseline = limits.pop("results"), limits.pop("baseline")
    files = {formats.junit: limits.pop("junit"), formats.markdown: limits.pop("markdown")}

    def publish(outcome: Verdict | Exception) -> None:
        for form, path in files.items():
            if path is not None:
                write_text(path, form(outcome))

    try:
        verdict = Gate(baseline=baseline, **{name: _number(name, text) for name, text in limits.items()}).judge(results)
    except Exception as error:
        # An earlier pass must not be left in these files.
        publish(error)
        raise
    publish(verdict)
    print(verdict)
    if not verdict.passed:
        raise GateFailedError


def report(words: Sequence[str]) -> None:
    """Write one page about a run, or a comparison of several."""
    parser = _parser(report)
    parser.add_argument("runs", nargs="+", help="Results files, or their folders.")
    parser.add_argument("--out", type=Path, default=Path(folder.REPORT), help=f"Default: {folder.REPORT}.")
    arguments = parser.parse_args(words)
    from rich.console import Console

    from lgp_robust.analysis.stored import Run
    from lgp_robust.report import comparison_page, run_page
    from lgp_robust.report.comparison import Comparison
    from lgp_robust.report.terminal import print_comparison

    comparison = Comparison([Run.read(path) for path in arguments.runs], {})
    out = arguments.out if arguments.out.suffix.lower() in (".html", ".htm") else arguments.out / folder.REPORT
    write_text(out, comparison_page(comparison) if len(comparison.runs) > 1 else run_page(comparison.runs[0]))
    print_comparison(comparison, Console(highlight=False))
    print(f"The report is in {out}")


def check(words: Sequence[str]) -> None:
    """Test whether a model keeps the Victim contract, and say what is wrong if not."""
    others = {"attack", *(each.name for each in fields(Options))} - {each.name for each in fields(Inputs)}
    request = parse(*_named(check), words, Inputs, {"model": DEFAULT_MODEL}, others)
    import torch
    from rich.console import Console
    from rich.text import Text

    from lgp_robust.cli import parts
    from lgp_robust.structures import from_bytes
    from lgp_robust.victims.check import check_victim, clearest

    dataset = parts.build_dataset(request.options).limited(_IMAGES_TO_CHOOSE_FROM)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    victim = parts.build_victim(request.model.name, *parts.with_model(request.options, request.model)).to(device)
    findings = check_victim(victim, clearest(victim, [from_bytes(each.load()).to(device) for each in dataset.records]))

    console = Console(highlight=False)
    for finding in findings:
        verdict = ("ok    ", "green") if finding.problem is None else ("FAIL  ", "bold red")
        console.print(Text.assemble(verdict, finding.clause, f": {finding.problem}" if finding.problem else ""))
    if broken := sum(finding.problem is not None for finding in findings):
        raise LgpRobustError(f"{broken} of {len(findings)} checks failed, so attack figures could not be trusted")


def _number(name: str, text: str | None) -> float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        raise InputError(f"{flag(name)} is a mAP50 such as 0.05, not {text!r}") from None


def _named(command: Callable[..., None]) -> tuple[str, str]:
    return command.__name__, inspect.getdoc(command) or ""


def _parser(command: Callable[..., None], epilog: str | None = None) -> Flags:
    name, description = _named(command)
    return Flags(prog=f"lgp-robust {name}", description=description, epilog=epilog, allow_abbrev=False)


def _described_attacks(request: Request[Any]) -> bool:
    """For ``--attack.help``: the docstrings of each attack and its bases, which list the options, and the defaults."""
    if not request.groups["attack"].options.get("help"):
        return False
    from lgp_robust.cli.parts import attack_class

    for attack in (attack_class(choice.name) for choice in request.groups["attack"].choices):
        print(*(inspect.getdoc(base) for base in attack.__mro__ if "__dataclass_fields__" in vars(base)), sep="\n\n")
        print("\nDefaults:")
        for name, parameter in inspect.signature(attack).parameters.items():
            print(f"    --attack.{name} {parameter.default}")
    return True


COMMANDS = {command.__name__: command for command in (evaluate, finetune, transfer, gate, report, check)}


def dispatch(words: Sequence[str]) -> None:
    if words and words[0] in COMMANDS:
        COMMANDS[words[0]](words[1:])
    elif words and words[0] in ("-h", "--help"):
        print("usage: lgp-robust COMMAND [--help] [OPTIONS]\n")
        for name, command in COMMANDS.items():
            print(f"  {name:10}{inspect.getdoc(command)}")
    elif words and words[0] == "--version":
        from importlib import metadata

        print(f"lgp-robust {metadata.version('lgp-robust')}")
    else:
        raise InputError(f"the first argument must be a command: {', '.join(COMMANDS)}. See lgp-robust --help.")
