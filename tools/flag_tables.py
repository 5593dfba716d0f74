"""Regenerates podpatch's table of kube-proxy's flags by asking the real programs.

    python tools/flag_tables.py 1.30 1.31 1.32 1.33 1.34

Each argument is a minor version, whose newest kube-proxy micromamba fetches from conda-forge, or the path of a
kube-proxy. The programs only ever run with --help, --version or --write-config-to, and so change nothing here.
Versions that are not named stay in the table as they are.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from podpatch.programs.flag_table import SECTIONS, TABLES, FlagTable, tables_of

ENUMERATIONS = ("detect-local-mode", "logging-format", "proxy-mode")
# So that no choice is refused for want of another flag.
PERMISSIVE = ("--feature-gates=AllAlpha=true", "--pod-bridge-interface=x", "--pod-interface-name-prefix=x")


def ask(program: Path, *flags: str) -> tuple[bool, str]:
    """Whether the program accepts the flags, and what it says."""
    command = [str(program), *flags, f"--write-config-to={os.devnull}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    return done.returncode == 0, done.stdout + done.stderr


def listed_gates(program: Path) -> dict[str, str]:
    listed = re.findall(r"(\w+)=true\|false \((\w+) - default=(\w+)\)", ask(program, "--help")[1])
    return {gate: f"{stage} {default}" for gate, stage, default in listed}


def unlisted_gate(program: Path, gate: str) -> str | None:
    """--help omits a gate that has graduated, yet the program takes it for a few more versions."""
    for value in ("false", "true"):
        accepted, answer = ask(program, f"--feature-gates={gate}={value}")
        if locked := re.search(r"locked to (true|false)", answer):
            return f"locked {locked[1]}"
        if "unrecognized feature gate" in answer:
            return None
        if not accepted:
            raise RuntimeError(f"{program} refuses {gate}={value} for a new reason: {answer}")
    return "unlisted"


def hidden_type(program: Path, flag: str) -> str:
    """A deprecated flag is not in --help, but its parser's complaint tells its type."""
    answer = "".join(re.findall(r"invalid argument.*", ask(program, f"--{flag}=x")[1]))
    for sign, kind in (
        ("port range", "port-range"),
        ("ParseInt", "int32"),
        ("ParseBool", "bool"),
        ("time:", "duration"),
    ):
        if sign in answer:
            return kind
    return "string"


def choices(program: Path, flag: str, description: str) -> list[str]:
    """Of the words that its help or its complaint quotes, those that it accepts."""
    complaint = ask(program, *PERMISSIVE, f"--{flag}=?")[1]
    words = re.findall(r"""["'](\w+)\\?["']""", description + complaint) + re.findall(r"(?:be|,) (\w+)", complaint)
    return [word for word in sorted({"", *words}) if ask(program, *PERMISSIVE, f"--{flag}={word}")[0]]


def describe(program: Path, gates_of_any_version: Iterable[str]) -> FlagTable:
    version = re.findall(r"[0-9]+", ask(program, "--version")[1])[:3]
    lines = re.findall(r"^ +(?:-\w, )?--([\w-]+)(?: (\S+))?  +(.*)", ask(program, "--help")[1], re.MULTILINE)
    types = {flag: kind or "bool" for flag, kind, _ in lines}
    descriptions = {flag: description for flag, _, description in lines}
    defaults = dict(re.findall(r'FLAG: --([\w-]+)="(.*)"', ask(program, "--v=1")[1]))
    types |= {flag: hidden_type(program, flag) for flag in defaults if flag not in types}
    gates = listed_gates(program)
    gates |= {gate: state for gate in set(gates_of_any_version) - set(gates) if (state := unlisted_gate(program, gate))}
    return FlagTable(
        version=tuple(map(int, version)),
        types=dict(sorted(types.items())),
        defaults={flag: default for flag, default in defaults.items() if flag.endswith("sync-period")},
        choices={flag: choices(program, flag, descriptions[flag]) for flag in ENUMERATIONS},
        gates=dict(sorted(gates.items())),
    )


def fetch(minor: str, folder: Path) -> Path:
    prefix = folder / minor
    package = f"kubernetes-node={minor}"
    subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", package], check=True)
    return prefix / "bin" / "kube-proxy"


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        programs = [fetch(it, Path(folder)) if re.fullmatch(r"\d+\.\d+", it) else Path(it) for it in arguments]
        gates = {gate for program in programs for gate in listed_gates(program)}
        gates |= {gate for release in tables_of("kube-proxy") for gate in release.gates}
        by_minor = {
            it.minor: it for it in (*tables_of("kube-proxy"), *(describe(program, gates) for program in programs))
        }
    write("kube-proxy", [by_minor[minor] for minor in sorted(by_minor)])


def write(name: str, tables: list[FlagTable]) -> None:
    """Each version as its differences from the one before."""
    versions = {}
    for old, new in pairwise([FlagTable((), {}, {}, {}, {}), *tables]):
        changes = {}
        for section in SECTIONS:
            before, after = getattr(old, section), getattr(new, section)
            changes[section] = {
                key: after.get(key) for key in sorted(before | after) if after.get(key) != before.get(key)
            }
        versions[".".join(map(str, new.version))] = {section: it for section, it in changes.items() if it}
    (TABLES / f"{name}.json").write_text(json.dumps(versions, indent=1) + "\n")
    print(f"{name}: {', '.join(versions)}")


if __name__ == "__main__":
    main(sys.argv[1:])
