"""Findings about the kubelet's manifest folder, whose faults the kubelet tells to nobody but its own log."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from podpatch.core.terminal import counted
from podpatch.doctor.finding import Finding, Step, patch_text, shell
from podpatch.doctor.local.objects import File, Kubelet
from podpatch.errors import Refusal
from podpatch.manifest import fields
from podpatch.manifest.pod import Manifest, read_manifest
from podpatch.manifest.validate import Problem, problems
from podpatch.names import MANIFESTS_FOLDER
from podpatch.patch.kubeadm import CONTROL_PLANE

PRIVATE_FIELDS = ("env", "command", "args", "annotations", "httpHeaders")
MOST_PROBLEMS = 5


def kubelet_findings(kubelet: Kubelet) -> Iterator[Finding]:
    yield _folder(kubelet)
    by_pod: dict[tuple[str, str], list[File]] = defaultdict(list)
    for file, data in kubelet.manifests:
        try:
            manifest = read_manifest(data, file.path)
        except Refusal as refusal:
            cause = re.sub(r"'[^']{3,}'", "'...'", refusal.cause)  # a stray file may hold anything
            yield _rejected(file, [f"line {refusal.line}: {cause}" if refusal.line else cause])
            continue
        found = [*_misnamed(manifest), *problems(manifest.pod)]
        if fatal := [problem for problem in found if not problem.unknown_field]:
            yield _rejected(file, _described(manifest, fatal))
            continue
        if found:
            yield _dropped(manifest, found)
        by_pod[manifest.namespace, manifest.name].append(file)
    for (_, pod), files in by_pod.items():
        original = min(files, key=_likeness_to_a_copy)
        if len(files) > 1:
            yield _shadowed(pod, files, original)
        if pod in (*CONTROL_PLANE, "kube-proxy") and (original.too_open or original.not_roots):
            yield _open_manifest(pod, original)


def _folder(kubelet: Kubelet) -> Finding:
    path, evidence = kubelet.static_pod_path, (f"process {kubelet.pid}: {kubelet.set_by}",)
    if not path:
        meaning = "So podpatch has nothing to patch on this node."
        return Finding("static-pod-path", "note", "The kubelet runs no static pods", evidence, meaning)
    names = [PurePosixPath(manifest.file.path).name for manifest in kubelet.manifests]
    meaning = "It takes every file there for a manifest, whatever its extension, unless its name begins with a dot."
    steps = []
    if PurePosixPath(path) != PurePosixPath(MANIFESTS_FOLDER):
        meaning += f" podpatch looks in {MANIFESTS_FOLDER} unless it is told otherwise."
        folder = str(PurePosixPath(path).parent) if [it.file.path for it in kubelet.manifests] == [path] else path
        steps.append(
            Step("On this node, name the folder:", shell("podpatch", "run", "-p", "PATCHES", "--manifests", folder))
        )
    files = f"{counted(len(names), 'file')} read: {', '.join(names)}" if names else "no file read"
    return Finding(
        "static-pod-path",
        "note",
        f"The kubelet reads static pods from {path}",
        (*evidence, files),
        meaning,
        tuple(steps),
    )


def _misnamed(manifest: Manifest) -> Iterator[Problem]:
    """`problems` leaves these out, since no patch can change them."""
    if not fields.DOMAIN.fits(f"{manifest.name}-node"):  # the kubelet adds its node's name
        yield Problem(("metadata", "name"), "metadata.name is not a valid name", fields.DOMAIN.fix)
    if not fields.NAME.fits(manifest.namespace):
        yield Problem(("metadata", "namespace"), "metadata.namespace is not a valid name", fields.NAME.fix)


def _described(manifest: Manifest, found: Sequence[Problem]) -> list[str]:
    lines = [f"line {manifest.document.line(*it.path)}: {_quotable(it)}" for it in found[:MOST_PROBLEMS]]
    return lines + [f"and {len(found) - MOST_PROBLEMS} more"] * (len(found) > MOST_PROBLEMS)


def _quotable(problem: Problem) -> str:
    """A cause and its fix may quote the value, so they are left out where manifests keep passwords."""
    if field := next((step for step in problem.path if step in PRIVATE_FIELDS), None):
        return f"something in `{field}` is not valid, such as a number or boolean that needs quotes"
    return f"{problem.cause}. {problem.fix}".strip()


def _set_aside(file: File) -> str:
    path = PurePosixPath(file.path)
    return shell("mv", "-n", str(path), str(path.with_name(f".{path.name}")))


def _rejected(file: File, evidence: Sequence[str]) -> Finding:
    return Finding(
        "rejected-manifest",
        "problem",
        f"The kubelet rejects {file.path}",
        tuple(evidence),
        "It runs no pod from this file, and stops any that it did run, with no event.",
        (Step("Fix it. Or, if it is not meant to be a manifest, hide it from the kubelet:", _set_aside(file)),),
    )


def _dropped(manifest: Manifest, found: Sequence[Problem]) -> Finding:
    return Finding(
        "ignored-fields",
        "note",
        f"The kubelet may ignore fields of {manifest.file}",
        tuple(_described(manifest, found)),
        "It silently drops a field that it does not know, and runs the rest. A newer kubelet may know more fields "
        "than podpatch does.",
    )


def _likeness_to_a_copy(file: File) -> tuple[bool, int]:
    return PurePosixPath(file.path).suffix not in (".yaml", ".yml", ".json", ".manifest"), len(file.path)


def _shadowed(pod: str, files: Sequence[File], original: File) -> Finding:
    commands = [*(_set_aside(file) for file in files if file is not original), shell("touch", original.path)]
    return Finding(
        "shadowed-manifest",
        "problem",
        f"{len(files)} files name the pod {pod}",
        (*(file.path for file in files[:-1]), f"{files[-1].path} (last in name order, so it wins)"),
        "The kubelet reads a backup like any other file. An edit to a file that does not win holds only until the "
        "next listing, within 20 seconds.",
        (
            Step(
                f"If {PurePosixPath(original.path).name} is the one to keep, hide the rest and touch it, or the pod "
                "stops until the next listing:",
                " && ".join(commands),
            ),
        ),
    )


def _open_manifest(pod: str, file: File) -> Finding:
    steps = []
    if file.too_open:
        steps += [
            Step(
                "A chmod is lost when the file is written anew. Save this as mode.yaml:",
                patch=patch_text(pod, 'mode: "0600"'),
            ),
            Step(
                "Add it to the patches that podpatch runs with. If this node has none, apply it here:",
                shell("podpatch", "apply", "-p", "mode.yaml", "--manifests", str(PurePosixPath(file.path).parent)),
            ),
        ]
    if file.not_roots:
        steps.append(Step("Give it to root:", shell("chown", "root:root", file.path)))
    named = pod in CONTROL_PLANE
    return Finding(
        "manifest-file",
        "problem" if named else "note",
        f"The manifest of {pod} is not for root alone",
        (file.path, file.permissions),
        "The CIS benchmark wants 0600 or tighter and root:root on the control plane's manifests"
        + ("." if named else ". It does not name this one, but a hardened node treats it alike."),
        tuple(steps),
    )
