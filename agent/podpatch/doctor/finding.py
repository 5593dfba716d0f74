"""doctor's result: for each finding, the evidence, what it means and what to do next. The types are its JSON format."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Literal

import click
from msgspec import Struct

from podpatch.core.terminal import counted, printable

WIDTH = 100


class NextStep(Struct, frozen=True, omit_defaults=True):
    text: str
    command: str = ""  # for a shell; a word in capitals is for the reader to fill in
    patch: str = ""  # in podpatch's own format
    config: str = ""  # for another program's file


class Finding(Struct, frozen=True):
    id: str
    level: Literal["note", "problem"]
    title: str
    evidence: tuple[str, ...]
    meaning: str
    next: tuple[NextStep, ...]


class ReadFailure(Struct, frozen=True):
    what: str
    why: str


class Diagnosis(Struct, frozen=True):
    findings: tuple[Finding, ...]
    unseen: tuple[ReadFailure, ...]  # what doctor could not read, usually for lack of rights

    @property
    def problems(self) -> int:
        return sum(finding.level == "problem" for finding in self.findings)


def _finding(is_problem: bool, id: str, title: str, evidence: Iterable[str], meaning: str, *steps: NextStep) -> Finding:
    return Finding(id, "problem" if is_problem else "note", title, tuple(evidence), meaning, steps)


note, problem = partial(_finding, False), partial(_finding, True)


def yaml_scalar(text: str) -> str:
    """The text as a YAML string: bare if it is plainly a name such as kube-proxy, otherwise in quotes."""
    return text if re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)+|etcd", text) else json.dumps(text)


def patch_text(pod: str, *lines: str) -> str:
    return "".join(f"{line}\n" for line in ("apiVersion: podpatch/v1", f"pod: {yaml_scalar(pod)}", *lines))


def redacted_flags(flags: Mapping[str, Sequence[str]]) -> list[str]:
    """Flags as they would be typed. Reports get pasted into tickets, so anything like a credential is hidden."""
    return [
        f"--{name}={'<hidden>' if re.search('token|password|secret', name) else re.sub('//.*@', '//<hidden>@', value)}"
        for name, values in flags.items()
        for value in values
    ]


def as_text(diagnosis: Diagnosis) -> str:
    """For a terminal. Prose is wrapped; commands and patches are not, so they can be copied."""
    blocks = ["\n".join(_finding_lines(finding)) for finding in diagnosis.findings]
    if diagnosis.unseen:
        lines = [
            line for failure in diagnosis.unseen for line in _prose(f"{failure.what}: {failure.why}", "  | ", "  |   ")
        ]
        blocks.append("\n".join([click.style("NOT SEEN", fg="yellow", bold=True), *lines]))
    conclusion = counted(diagnosis.problems, "problem") if diagnosis.problems else "No problem"
    conclusion += " in what could be seen." if diagnosis.unseen else " found."
    return "\n\n".join([*blocks, conclusion])


def _finding_lines(finding: Finding) -> Iterator[str]:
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
