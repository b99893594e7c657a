"""A verdict, or the refusal of one, for a CI system and for a pull request."""

import re
from xml.etree import ElementTree

from lgp_robust.analysis.gate import Verdict

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit(outcome: Verdict | Exception) -> str:
    """A test case per criterion. A refusal is an error, which no CI system reads as a pass."""
    cases: list[tuple[str, str, str]]
    if isinstance(outcome, Exception):
        cases = [("the run can be judged", "error", str(outcome))]
    else:
        cases = [
            (check.name, "system-out" if check.passed else "failure", f"{outcome.subject}: {check}")
            for check in outcome.checks
        ]
    kinds = [kind for _, kind, _ in cases]
    counts = {"tests": len(cases), "failures": kinds.count("failure"), "errors": kinds.count("error")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {key: str(n) for key, n in counts.items()}, name="robustness")
    for name, kind, text in cases:
        case = ElementTree.SubElement(suite, "testcase", classname="lgp_robust.gate", name=name)
        text = _NOT_XML.sub("\ufffd", text)
        ElementTree.SubElement(case, kind, {} if kind == "system-out" else {"message": text}).text = text
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def markdown(outcome: Verdict | Exception) -> str:
    if isinstance(outcome, Exception):
        return f"### Robustness gate refused\n\n{plain(str(outcome))}\n"
    lines = [
        f"### Robustness gate {'passed' if outcome.passed else 'failed'}\n\n{plain(outcome.subject)}\n",
        "| | check | measured | limit |\n|---|---|---|---|",
        *(f"| {'pass' if c.passed else '**FAIL**'} | {c.name} | {c.measured} | {c.limit} |" for c in outcome.checks),
        *(f"\nWarning: {plain(remark)}" for remark in outcome.remarks),
    ]
    return "\n".join(lines) + "\n"


def plain(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"[\\`*_\[\]<>|~&#!@$]", lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
