"""`podpatch diff`: the dry run. It writes nothing."""

import atexit
import gc
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click

from podpatch.cli import offline, options, say, warn
from podpatch.cli.unified import echo_diff, summary_line, unified_diff
from podpatch.core.terminal import printable
from podpatch.errors import Refusal
from podpatch.manifest.compare import same
from podpatch.manifest.pod import Manifest, read_manifest
from podpatch.manifest.splice import rewrite
from podpatch.manifest.stamp import annotated_hash, with_content_hash, with_identity_of, without_identity
from podpatch.node.patch_files import STDIN, entries, is_folder
from podpatch.patch.document import Patch
from podpatch.patch.render import Rendered
from podpatch.patch.target import is_mirror, is_named


@click.command()
@options.patches()
@options.labels
@click.option("--node", metavar="NAME", help="Compare with what this node runs, in place of MANIFEST.")
@click.option("--summary", is_flag=True, help="One line for each changed flag or field, in place of the diff.")
@options.cluster
@click.argument("manifest", type=options.PATH_OR_STDIN, required=False)
def diff(
    patch_paths: tuple[Path, ...],
    labels: dict[str, str] | None,
    node: str | None,
    summary: bool,
    kubeconfig: Path | None,
    context: str | None,
    manifest: Path | None,
) -> None:
    """Show what the patches would change, and write nothing.

    MANIFEST is a static pod's file, a folder of them, a pod as `kubectl get pod -o yaml` prints it, or - for standard
    input. --node reads the node's files by exec into its agent. Without that right, or before podpatch is installed, it
    reads the node's mirror pods and its report.

    Exits 0 if nothing would change, 1 if something would, and 2 on an error.

    \b
    Example:
      podpatch diff -p examples/faster-sync.yaml kube-proxy.manifest
      podpatch diff -p patches/ --node gke-web-1 --summary
    """
    if (node is None) == (manifest is None):
        raise click.UsageError("Give either MANIFEST or --node NAME.")
    if node is None and (kubeconfig or context):
        raise click.UsageError("--kubeconfig and --context go with --node.")
    atexit.register(gc.freeze)  # the garbage collection at exit would take a tenth of the whole run
    patches = offline.read_patches(patch_paths, manifest)
    if manifest is None:
        text = "".join(_diff_node(str(node), kubeconfig, context, patches, labels, summary))
    else:
        text = "".join(_diff_files(manifest, patches, labels, summary))
    echo_diff(text)
    sys.exit(1 if text else 0)


def _diff_files(path: Path, patches: Sequence[Patch], labels: Mapping[str, str] | None, summary: bool) -> Iterator[str]:
    from_stdin = path == STDIN
    in_folder = not from_stdin and is_folder(path)
    bases = _read_folder(path, patches) if in_folder else [offline.open_manifest(path)]
    results = []
    for base in bases:
        # In a folder, as on a node, names must match exactly: kube-proxy-helper is not kube-proxy's mirror pod.
        own = [patch for patch in patches if not in_folder or patch.pod == base.name or is_mirror(base.pod)]
        if any(is_named(base.pod, patch.pod) for patch in own):
            results.append(rendered := offline.render_and_warn(base, own, labels))
            mode = None if from_stdin else stat.S_IMODE(Path(base.file).stat().st_mode)
            yield _summary(base, base, rendered, mode) if summary else _diff_with_mode(base, rendered, mode)
    offline.warn_unmatched(patches, results, "stdin" if from_stdin else str(path), [base.name for base in bases])


def _read_folder(folder: Path, patches: Sequence[Patch]) -> list[Manifest]:
    """Reads the folder as the kubelet does: every file whose name does not begin with a dot."""
    found: dict[tuple[str, str], Manifest] = {}
    unread: list[Refusal] = []
    for path in entries(folder):
        if path.name.startswith("."):
            continue
        try:
            manifest = offline.open_manifest(path)
        except Refusal as refusal:
            unread.append(refusal)
            continue
        first = found.setdefault((manifest.namespace, manifest.name), manifest)
        if first is not manifest and any(patch.pod == manifest.name for patch in patches):
            cause = f"the pod {manifest.name} is in {first.file} too, and the kubelet would run either"
            raise Refusal(cause, "Move one of the two out of the folder.", file=manifest.file)
    missing = {patch.pod for patch in patches} - {manifest.name for manifest in found.values()}
    # A file that can't be read is only skipped, unless it may hold a pod that a patch names, or nothing else is here.
    for problem in unread:
        if not found or any(pod in Path(problem.file).name for pod in missing):
            raise problem
        warn(f"skipped {problem}")
    if not found:
        raise Refusal("this folder holds no manifest", "Check the path.", file=str(folder))
    return list(found.values())


def _diff_with_mode(base: Manifest, rendered: Rendered, mode: int | None) -> str:
    names = base.file, f"{base.file} (patched)"
    text = unified_diff(base.data, rendered.manifest.data, *names)
    if rendered.mode in (None, mode):
        return text
    modes = f"old mode {'unknown' if mode is None else f'{mode:04o}'}\nnew mode {rendered.mode:04o}\n"
    return modes + (text or "--- {}\n+++ {}\n".format(*map(printable, names)))


def _summary(running: Manifest, base: Manifest, rendered: Rendered, mode: int | None) -> str:
    from podpatch.patch.summary import mode_difference, pending_differences

    found = [*pending_differences(running.pod, base.pod, rendered.applied), *mode_difference(mode, rendered.applied)]
    heading = printable(f"{base.name} ({base.file}):") + "\n"
    return heading + "".join(map(summary_line, found)) if found else ""


def _diff_node(
    node: str,
    kubeconfig: Path | None,
    context: str | None,
    patches: Sequence[Patch],
    labels: Mapping[str, str] | None,
    summary: bool,
) -> Iterator[str]:
    from podpatch.cluster.operator.node_manifests import node_manifests
    from podpatch.cluster.transport.api import connect
    from podpatch.core.fleet.snapshot import MIRROR_NOTE
    from podpatch.core.pod.lifetime import lifetime_problem
    from podpatch.core.pod.network_flags import network_problem

    with connect(kubeconfig, context) as api:
        node_labels, pods, why_mirror_pods, network = node_manifests(api, node)
    if why_mirror_pods:
        say(f"Note: {why_mirror_pods}, so the manifests are {MIRROR_NOTE}")
    results = []
    for name, files in sorted(pods.items()):
        base, current = (read_manifest(data, f"{node}:{files.file}") for data in (files.base, files.current))
        own = [patch for patch in patches if patch.pod == name]
        results.append(rendered := offline.render_and_warn(base, own, {**node_labels, **(labels or {})}))
        patched, accepted, skip = rendered.manifest, (base, current), rendered.health.skip
        if problem := network_problem(patched, accepted, network, skip) or lifetime_problem(patched, accepted, skip):
            raise Refusal(f"the node {node} would refuse this: {problem}.")
        if rendered.mode is not None:
            say(f"Note: {base.file}: the file's mode on the node is not compared")
        if summary:
            yield _summary(current, base, rendered, rendered.mode)
        elif not same(without_identity(current.pod), without_identity(rendered.manifest.pod)):
            running = _without_handover(current, base).data
            yield unified_diff(running, rendered.manifest.data, base.file, f"{base.file} (patched)")
    offline.warn_unmatched(patches, results, f"the node {node}", sorted(pods))


def _without_handover(current: Manifest, base: Manifest) -> Manifest:
    """The running manifest without the uid and the nudge annotation, which the agent adds to restart the pod."""
    pod = with_identity_of(base.pod, without_identity(current.pod))
    return rewrite(current, with_content_hash(pod) if annotated_hash(current.pod) else pod)
