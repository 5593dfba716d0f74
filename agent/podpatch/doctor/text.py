"""Formats a diagnosis for a terminal. Prose is wrapped; commands and patches are not, so they can be copied."""

import textwrap
from collections.abc import Iterator

import click

from podpatch.core.terminal import counted, printable
from podpatch.doctor.finding import Diagnosis, Finding

WIDTH = 100


def as_text(diagnosis: Diagnosis) -> str:
    blocks = ["\n".join(_finding(finding)) for finding in diagnosis.findings]
    if diagnosis.unseen:
        lines = [line for it in diagnosis.unseen for line in _prose(f"{it.what}: {it.why}", "  | ", "  |   ")]
        blocks.append("\n".join([click.style("NOT SEEN", fg="yellow", bold=True), *lines]))
    conclusion = counted(diagnosis.problems, "problem") if diagnosis.problems else "No problem"
    conclusion += " in what could be seen." if diagnosis.unseen else " found."
    return "\n\n".join([*blocks, conclusion])


def _finding(finding: Finding) -> Iterator[str]:
    level = click.style(finding.level.upper(), fg="red" if finding.level == "problem" else "cyan", bold=True)
    yield f"{level}  {click.style(printable(finding.title), bold=True)}"
    for evidence in finding.evidence:
        yield from _prose(evidence, "  | ", "  |   ")
    yield from _prose(finding.meaning, "  ", "  ")
    for step in finding.next:
        yield from _prose(step.text, "  > ", "    ")
        for code in (step.patch, step.config, step.command):
            yield from (f"      {printable(line)}" for line in code.split("\n") if line)


def _prose(text: str, first: str, others: str) -> list[str]:
    wrapper = textwrap.TextWrapper(WIDTH, first, others, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(text))
