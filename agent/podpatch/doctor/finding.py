"""doctor's result: for each finding, the evidence, what it means and what to do next. This is also its JSON format."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct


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
