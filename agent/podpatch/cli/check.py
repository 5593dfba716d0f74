"""`podpatch check`: patches against a snapshot of the fleet, for a pull request. It needs no cluster."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from podpatch.cli import offline, options, say, warn
from podpatch.cli.snapshot_folder import load_index, read_saved
from podpatch.cli.unified import echo_diff, summary_line, unified_diff
from podpatch.core.fleet.forecast import PodForecast, forecast, unused_patches
from podpatch.core.fleet.snapshot import BASES, MIRROR_NOTE
from podpatch.core.terminal import counted, natural_key, printable, some_of
from podpatch.manifest.pod import read_manifest
from podpatch.node.patch_files import read_sources
from podpatch.patch.document import load_patches
from podpatch.patch.lint import likely_mistakes
from podpatch.patch.summary import Difference
from podpatch.programs.flag_table import nearest_table


def _version(text: str) -> tuple[int, ...]:
    match = re.fullmatch(r"v?(1\.[0-9]{1,3}(?:\.[0-9]{1,3})?)(?:[-+].*)?", text.strip())
    if not match:
        raise click.BadParameter(f"{text!r} is not a version of Kubernetes, as in 1.35.")
    return tuple(map(int, match[1].split(".")))


@click.command()
@options.patches()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--against",
    metavar="OLD",
    type=options.PATH_OR_STDIN,
    multiple=True,
    help="The patches that run now, given as for -p. Default: none.",
)
@click.option("--kubernetes", metavar="1.N", type=_version, help="Also say what this upgrade would break or skip.")
@click.option("--summary", is_flag=True, help="One line for each changed flag or field, with the nodes it reaches.")
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
def check(
    patch_paths: tuple[Path, ...],
    folder: Path,
    against: tuple[Path, ...],
    kubernetes: tuple[int, ...] | None,
    summary: bool,
    strict: bool,
) -> None:
    """Check patches against a snapshot of the fleet, offline.

    Prints one diff for each distinct base, and how many nodes would restart a pod. Exits 0 if the patches would work
    everywhere, 1 if a node would refuse them or be left without any, and 2 on bad input.

    \b
    Example:
      podpatch check -p patches/ fleet/ --against main/patches/ --kubernetes 1.34
    """
    offline.refuse_stdin_twice(patch_paths, against)
    new, old = load_patches(read_sources(patch_paths)), load_patches(read_sources(against))
    index = load_index(folder)
    named = {patch.pod for patch in (*new, *old)}
    files = {name: folder / BASES / name for group in index.groups for pod, name in group.pods.items() if pod in named}
    bases = {name: read_manifest(read_saved(file), str(file)) for name, file in files.items()}

    cases = forecast(index, bases, new, old, kubernetes)
    upgrade = ".".join(map(str, kubernetes or ()))
    for case in cases:
        _show_case(case, upgrade, with_diff=not summary)
    if summary:
        _show_summary(cases)
    warnings = list(likely_mistakes(new))
    warnings += [
        f"{unused.place('nodes')}: {unused.name} selects no node of the snapshot"
        for unused in unused_patches(index, new)
    ]
    if kubernetes and nearest_table("kube-proxy", kubernetes).minor != kubernetes[:2]:
        warnings.append(f"podpatch doesn't know kube-proxy {upgrade}, so can't see a dropped flag.")
    for warning in warnings:
        warn(warning)
    if index.from_mirror_pods:
        say(f"Note: this snapshot was {MIRROR_NOTE}")

    total = counted(sum(len(group.hostnames) for group in index.groups), "node")
    click.echo(f"{_count_nodes([case for case in cases if case.restarts]):,} of {total} would restart a pod.")
    if failing := _count_nodes([case for case in cases if case.new.problem]):
        click.echo(f"{failing:,} of {total} would not be patched as asked.")
    if kubernetes:
        failing = _count_nodes([case for case in cases if (case.upgraded or case.new).problem])
        result = f"{failing:,} of {total} would not be patched as asked" if failing else "no problem was found"
        click.echo(f"On Kubernetes {upgrade}, {result}.")
    warned = len({*warnings, *(warning for case in cases for warning in case.warnings)}) if strict else 0
    if warned:
        click.echo(f"--strict fails on {counted(warned, 'warning')}.")
    sys.exit(1 if warned or any(case.fails for case in cases) else 0)


def _count_nodes(cases: Sequence[PodForecast]) -> int:
    return len({node for case in cases for node in case.nodes})


def _show_case(case: PodForecast, upgrade: str, *, with_diff: bool) -> None:
    """Prints what would happen to one pod on a group of like nodes. With no diff, only if there is a note on it."""
    notes = [case.new.problem, *case.new.skipped, *(f"warning: {warning}" for warning in case.new.warnings)]
    if case.old.problem and not case.old.manifest:
        notes.append("the old patches don't apply here, so the comparison is with the base")
    if case.upgraded:
        later = [f"FAILS: {case.upgraded.problem}"] if case.upgraded.problem not in ("", case.new.problem) else []
        later += [*case.upgraded.skipped, *(f"warning: {warning}" for warning in case.upgraded.warnings)]
        notes += [f"on {upgrade}: {note}" for note in later if note not in notes]
    if not with_diff and not any(notes):
        return
    if with_diff and case.new.manifest and case.new.mode not in (None, case.old.mode):
        notes.append(f"the file's mode becomes {case.new.mode:04o}")
    result = "FAILS" if case.new.problem else "restarts" if case.restarts else "does not restart"
    click.echo(printable(f"{case.pod} on {_count_and_names(case.nodes)}: {result}"))
    for note in filter(None, notes):
        click.echo(f"  {printable(note)}")
    if with_diff and case.restarts and case.before and case.new.manifest:
        file = case.before.file
        echo_diff(unified_diff(case.before.data, case.new.manifest.data, f"{file} (before)", f"{file} (after)"))
    click.echo()


def _show_summary(cases: Sequence[PodForecast]) -> None:
    """Prints each changed flag or field once, with all the nodes that it reaches."""
    nodes: dict[str, dict[Difference, list[str]]] = {}
    for case in cases:
        for difference in case.differences:
            nodes.setdefault(case.pod, {}).setdefault(difference, []).extend(case.nodes)
    for pod, changes in nodes.items():
        click.echo(f"{pod}:")
        click.echo("".join(summary_line(change, f" on {_count_and_names(names)}") for change, names in changes.items()))


def _count_and_names(nodes: list[str]) -> str:
    return f"{counted(len(nodes), 'node')} ({some_of(sorted(nodes, key=natural_key), 3)})"
