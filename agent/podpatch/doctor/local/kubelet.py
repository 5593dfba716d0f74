"""Findings about the kubelet's manifest folder. The kubelet reports faults there only in its own log."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from podpatch.core.terminal import counted
from podpatch.doctor.finding import Finding, NextStep, note, patch_text, problem
from podpatch.doctor.local.objects import FileInfo, KubeletInfo
from podpatch.errors import Refusal
from podpatch.manifest import rules
from podpatch.manifest.pod import Manifest, read_manifest
from podpatch.manifest.shape import Problem
from podpatch.manifest.validate import problems
from podpatch.names import LOGS_FOLDER, MANIFESTS_FOLDER
from podpatch.patch.kubeadm import CONTROL_PLANE

SENSITIVE_FIELDS = ("env", "command", "args", "annotations", "httpHeaders")
MAX_PROBLEMS_SHOWN = 5


def kubelet_findings(kubelet: KubeletInfo) -> Iterator[Finding]:
    yield _static_pod_path(kubelet)
    if kubelet.pod_logs_dir and PurePosixPath(kubelet.pod_logs_dir) != PurePosixPath(LOGS_FOLDER, "pods"):
        yield _moved_pod_logs(kubelet)
    by_pod: dict[tuple[str, str], list[FileInfo]] = defaultdict(list)
    for file, data in kubelet.manifests.items():
        try:
            manifest = read_manifest(data, file.path)
        except Refusal as refusal:
            cause = re.sub(r"'[^']{3,}'", "'...'", refusal.cause)  # a stray file may hold a secret
            yield _rejected(file, [f"line {refusal.line}: {cause}" if refusal.line else cause])
            continue
        found = [*_invalid_names(manifest), *problems(manifest.pod)]
        if fatal := [fault for fault in found if not fault.unknown_field]:
            yield _rejected(file, _problem_lines(manifest, fatal))
            continue
        if found:
            title = f"The kubelet may ignore fields of {file.path}"
            meaning = "It silently drops unknown fields and runs the rest. A newer kubelet may know more than podpatch."
            yield note("ignored-fields", title, _problem_lines(manifest, found), meaning)
        by_pod[manifest.namespace, manifest.name].append(file)
    for (_, pod), files in by_pod.items():
        original = min(files, key=_backup_rank)
        if len(files) > 1:
            yield _shadowed(pod, files, original)
        if pod in (*CONTROL_PLANE, "kube-proxy") and (original.too_open or original.not_root_owned):
            yield _loose_permissions(pod, original)


def _static_pod_path(kubelet: KubeletInfo) -> Finding:
    path, evidence = kubelet.static_pod_path, [f"process {kubelet.pid}: {kubelet.set_by}"]
    if not path:
        return note("static-pod-path", "The kubelet runs no static pods", evidence, "So there is nothing to patch.")
    names = [PurePosixPath(file.path).name for file in kubelet.manifests]
    evidence.append(f"{counted(len(names), 'file')} read: {', '.join(names)}" if names else "no file read")
    meaning = "It treats every file there as a manifest, whatever its extension, unless its name begins with a dot."
    steps = []
    if PurePosixPath(path) != PurePosixPath(MANIFESTS_FOLDER):
        meaning += f" podpatch looks in {MANIFESTS_FOLDER} unless it is told otherwise."
        folder = str(PurePosixPath(path).parent) if [file.path for file in kubelet.manifests] == [path] else path
        command = f"podpatch run -p PATCHES --manifests {shlex.quote(folder)}"
        steps.append(NextStep("On this node, name the folder:", command))
    return note("static-pod-path", f"The kubelet reads static pods from {path}", evidence, meaning, *steps)


def _moved_pod_logs(kubelet: KubeletInfo) -> Finding:
    option = f"--pod-logs {shlex.quote(kubelet.pod_logs_dir)}"
    return note(
        "pod-logs-dir",
        f"The kubelet keeps pods' logs in {kubelet.pod_logs_dir}",
        [f"process {kubelet.pid}: podLogsDir in its configuration"],
        f"podpatch reads starts and crashes there, but looks in {LOGS_FOLDER}/pods unless it is told otherwise.",
        NextStep("For the DaemonSet (the chart's value is podLogs):", f"podpatch daemonset -p PATCHES {option}"),
        NextStep("On this node:", f"podpatch apply -p PATCHES {option}"),
    )


def _invalid_names(manifest: Manifest) -> Iterator[Problem]:
    """The manifest validator, `problems`, skips the name and the namespace, since no patch can change them."""
    if not rules.DOMAIN.fits(f"{manifest.name}-node"):  # the kubelet appends its node's name
        yield Problem(("metadata", "name"), "metadata.name is not a valid name", rules.DOMAIN.fix)
    if not rules.NAME.fits(manifest.namespace):
        yield Problem(("metadata", "namespace"), "metadata.namespace is not a valid name", rules.NAME.fix)


def _problem_lines(manifest: Manifest, found: Sequence[Problem]) -> Iterator[str]:
    for fault in found[:MAX_PROBLEMS_SHOWN]:
        text = f"{fault.cause}. {fault.fix}".strip()
        # The text may quote a password.
        if field := next((step for step in fault.path if step in SENSITIVE_FIELDS), None):
            text = f"something in `{field}` is not valid, such as a number or boolean that needs quotes"
        yield f"line {manifest.document.line(*fault.path)}: {text}"
    if len(found) > MAX_PROBLEMS_SHOWN:
        yield f"and {len(found) - MAX_PROBLEMS_SHOWN} more"


def _hide_command(file: FileInfo) -> str:
    path = PurePosixPath(file.path)
    return shlex.join(["mv", "-n", str(path), str(path.with_name(f".{path.name}"))])


def _rejected(file: FileInfo, evidence: Iterable[str]) -> Finding:
    meaning = "It runs no pod from this file, and stops any that it did run, with no event."
    step = NextStep("Fix it. Or, if it is not meant to be a manifest, hide it from the kubelet:", _hide_command(file))
    return problem("rejected-manifest", f"The kubelet rejects {file.path}", evidence, meaning, step)


def _backup_rank(file: FileInfo) -> tuple[bool, int]:
    """Sorts the likely original first: a backup tends to have an extension such as .bak, or a longer name."""
    return PurePosixPath(file.path).suffix not in (".yaml", ".yml", ".json", ".manifest"), len(file.path)


def _shadowed(pod: str, files: Sequence[FileInfo], original: FileInfo) -> Finding:
    """Several files define the same pod, usually because a backup was left in the folder."""
    commands = [*(_hide_command(file) for file in files if file is not original), f"touch {shlex.quote(original.path)}"]
    keep = PurePosixPath(original.path).name
    return problem(
        "shadowed-manifest",
        f"{len(files)} files name the pod {pod}",
        [*(file.path for file in files[:-1]), f"{files[-1].path} (last in name order, so it wins)"],
        "The kubelet reads a backup like any other file. An edit to a file that does not win lasts only until it "
        "next lists the folder, within 20 seconds. Hiding a file stops the pod until then, unless another is touched.",
        NextStep(f"If {keep} is the one to keep, hide the rest and touch it:", " && ".join(commands)),
    )


def _loose_permissions(pod: str, file: FileInfo) -> Finding:
    steps = []
    if file.too_open:
        patch = patch_text(pod, 'mode: "0600"')
        apply = f"podpatch apply -p mode.yaml --manifests {shlex.quote(str(PurePosixPath(file.path).parent))}"
        steps.append(NextStep("A chmod is lost when the file is rewritten. Save this as mode.yaml:", patch=patch))
        steps.append(NextStep("Add it to the patches that podpatch runs with. If there are none, apply it:", apply))
    if file.not_root_owned:
        steps.append(NextStep("Give it to root:", f"chown root:root {shlex.quote(file.path)}"))
    title = f"The manifest of {pod} is not restricted to root"
    meaning = "The CIS benchmark requires 0600 or tighter and root:root on the control plane's manifests."
    if pod in CONTROL_PLANE:
        return problem("manifest-file", title, [file.path, file.permissions], meaning, *steps)
    meaning += " It does not name this one, but a hardened node treats it alike."
    return note("manifest-file", title, [file.path, file.permissions], meaning, *steps)
