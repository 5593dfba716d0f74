"""Regenerates podpatch's flag tables by asking the real programs.

    python tools/flag_tables.py 1.33 1.34 /usr/local/bin/etcd

An argument is the path of a program, or a minor version of Kubernetes, whose four programs micromamba fetches from
conda-forge. Versions that are not named stay in the tables as they are. The programs run with no network, and with
flags that make them exit at once.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from podpatch.programs.flag_table import SECTIONS, TABLES, FlagTable, tables_of

KUBERNETES = ("kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
# Besides these, a table keeps the default of each list flag.
DEFAULTS = re.compile(r".*sync-period|secure-port|leader-elect-(lease|renew).*|heartbeat-interval|election-timeout")
# kube-proxy is asked which values these take, with flags under which none is refused for want of another flag.
PROXY_CHOICES = ("detect-local-mode", "logging-format", "proxy-mode")
PERMISSIVE = ("--feature-gates=AllAlpha=true", "--pod-bridge-interface=x", "--pod-interface-name-prefix=x")
# The other programs list the choices in --help.
LISTED_CHOICES = re.compile(
    r"(?:Comma-delimited list of[\w ]*:|(?:Possible|Preferred|Insecure) values:|Known \w+ are) ([\w, -]+)"
)
# etcd's --help is written by hand, and leaves these out.
UNLISTED_IN_ETCD = ("config-file", "log-output", "unsafe-no-fsync", "version")


def run(program: Path, *flags: str) -> tuple[bool, str]:
    """Whether the program exits with 0, and what it says."""
    command = ["unshare", "--net", "--map-root-user", str(program.absolute()), *flags]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, cwd=folder)
    return done.returncode == 0, done.stdout + done.stderr


def ask(program: Path, *flags: str) -> tuple[bool, str]:
    """Has the program parse the flags and exit. kube-proxy validates them too."""
    return run(program, *flags, f"--write-config-to={os.devnull}" if program.name == "kube-proxy" else "--version")


def version_of(program: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", run(program, "--version")[1])[:3]))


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


def probed_type(program: Path, flag: str) -> str:
    """Where --help does not give a flag's type, the values that its parser takes do."""

    def takes(value: str) -> bool:
        accepted, answer = ask(program, f"--{flag}={value}")
        return accepted or (program.name == "kube-proxy" and "invalid argument" not in answer)

    if takes("x"):
        return "string"
    samples = {"true": "bool", "1s": "duration", "http://127.0.0.1:1": "urls", "1-2": "port-range"}
    if kind := next((kind for value, kind in samples.items() if takes(value)), None):
        return kind
    if not takes("1"):
        return "string"
    return "uint" if not takes("-1") else "int" if takes("2147483648") else "int32"


def proxy_choices(program: Path, flag: str, description: str) -> list[str]:
    """Of the words that its help or its error message quotes, those that it accepts."""
    error = ask(program, *PERMISSIVE, f"--{flag}=?")[1]
    words = re.findall(r"""["'](\w+)\\?["']""", description + error) + re.findall(r"(?:be|,) (\w+)", error)
    return [word for word in sorted({"", *words}) if ask(program, *PERMISSIVE, f"--{flag}={word}")[0]]


def listed_choices(flag: str, description: str) -> list[str]:
    if flag == "logging-format":
        return sorted(set(re.findall(r'"(\w+)"', description)))
    words = {word.strip() for listed in LISTED_CHOICES.findall(description) for word in listed.split(",")}
    return sorted(words | {""} if flag == "tls-min-version" else words)


def describe_etcd(program: Path) -> FlagTable:
    listed = dict(re.findall(r"^  --([\w-]+) '?([^'\n]*)", run(program, "--help")[1], re.MULTILINE))
    flags = [it for it in sorted({*listed, *UNLISTED_IN_ETCD}) if "not defined" not in ask(program, f"--{it}=1")[1]]
    types = {flag: probed_type(program, flag) for flag in flags}
    defaults = {flag: listed[flag] for flag in flags if DEFAULTS.fullmatch(flag) or types[flag] == "urls"}
    return FlagTable(version_of(program), types, {flag: it for flag, it in defaults.items() if it}, {}, {})


def describe(program: Path, *, graduated_gates: bool = True) -> FlagTable:
    if program.name == "etcd":
        return describe_etcd(program)
    version, text, is_proxy = version_of(program), run(program, "--help")[1], program.name == "kube-proxy"
    entries = re.findall(r"^ {2,6}(?:-\w, )?--([\w-]+)(?: (\S+))?  +(.*(?:\n {9}.*)*)", text, re.MULTILINE)
    descriptions = {flag: description for flag, _, description in entries}
    # --help gives oidc-required-claim the type of a k=v,k=v flag, but it takes one pair and does not split.
    types = {flag: "stringArray" if "Repeat this flag" in it else kind or "bool" for flag, kind, it in entries}
    log = ask(program, "--v=1") if is_proxy else run(program, "--v=1", "--cert-dir=.", "--secure-port=99999")
    values = dict(re.findall(r'FLAG: --([\w-]+)="(.*)"', log[1]))
    for flag in values.keys() - types.keys():  # a deprecated flag is not in --help
        types[flag] = "strings" if values[flag] == "[]" else probed_type(program, flag)
    if port := re.search(r"\(default (\d+)\)", descriptions.get("secure-port", "")):  # the log shows the one given
        values["secure-port"] = port[1]
    defaults = {
        flag: it.strip("[]") for flag, it in values.items() if DEFAULTS.fullmatch(flag) or types[flag] == "strings"
    }
    if is_proxy:
        choices = {flag: proxy_choices(program, flag, descriptions[flag]) for flag in PROXY_CHOICES}
    else:
        choices = {flag: words for flag, it in descriptions.items() if (words := listed_choices(flag, it))}
    listed = re.findall(r"(\w+)=true\|false \((\w+) - default=(\w+)\)", text)
    gates = {gate: f"{stage} {default}" for gate, stage, default in listed}
    # The programs share their gates, so kube-proxy's table also names those of versions that were never asked.
    older = {gate for name in KUBERNETES for it in tables_of(name) if it.minor <= version[:2] for gate in it.gates}
    for gate in older - gates.keys() if graduated_gates else ():
        if state := unlisted_gate(program, gate):
            gates[gate] = state
    return FlagTable(version, types, {flag: it for flag, it in defaults.items() if it}, choices, gates)


def store(name: str, table: FlagTable) -> None:
    """Adds or replaces one minor version, and writes each version as its differences from the one before."""
    by_minor = {it.minor: it for it in (*tables_of(name), table)}
    versions: dict[str, dict[str, object]] = {}
    for old, new in pairwise([FlagTable((), {}, {}, {}, {}), *map(by_minor.__getitem__, sorted(by_minor))]):
        changes = versions[".".join(map(str, new.version))] = {}
        for section in SECTIONS:
            before, after = getattr(old, section), getattr(new, section)
            if keys := [key for key in sorted(before | after) if after.get(key) != before.get(key)]:
                changes[section] = {key: after.get(key) for key in keys}
    text = re.sub(r"\[[^][]*\]", lambda it: re.sub(r"\s*\n\s*", "", it[0]), json.dumps(versions, indent=1))
    (TABLES / f"{name}.json").write_text(text + "\n")
    tables_of.cache_clear()
    print(f"{name}: {', '.join(versions)}")


def fetch(minor: str, folder: Path) -> list[Path]:
    prefix = folder / minor
    packages = [f"kubernetes-{part}={minor}" for part in ("node", "server")]
    subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", *packages], check=True)
    return [prefix / "bin" / name for name in KUBERNETES]


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        programs = []
        for argument in arguments:
            programs += fetch(argument, Path(folder)) if re.fullmatch(r"\d+\.\d+", argument) else [Path(argument)]
        for program in sorted(programs, key=version_of):
            store(program.name, describe(program))


if __name__ == "__main__":
    main(sys.argv[1:])
