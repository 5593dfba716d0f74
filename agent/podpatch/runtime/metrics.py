"""A node's report for Prometheus. The port is open to all, so no reason, log tail or manifest text appears here.

The text format is written here because prometheus_client would take 1.5 MiB on every node. The tests read it back
with that library's parser.
"""

from collections.abc import Iterator

from podpatch import __version__
from podpatch.core.cluster_view import RolloutSummary
from podpatch.core.digest import NO_PATCHES
from podpatch.core.report import NodeReport, State

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# A name that ends in _total is a counter, and the others are gauges.
HELP = {
    "podpatch_build_info": "The agent's version.",
    "podpatch_ready": "1 if the agent lets a rollout go on.",
    "podpatch_problem": "1 if something stops the whole agent.",
    "podpatch_gated": "1 if the node is under the startup taint.",
    "podpatch_state": "1 for the state that the pod is in.",
    "podpatch_blocked": "1 for the blocker that holds the pod's change back.",
    "podpatch_healthy": "1 if the pod passes its check right now.",
    "podpatch_check_failing": "1 if a patch's own check fails, on a pod that passes its built-in one.",
    "podpatch_pod_restarts": "Restarts of the pod's containers since podpatch started it.",
    "podpatch_contested": "1 if another writer keeps undoing the patches.",
    "podpatch_repairs_total": "Times the manifest was patched again after drift.",
    "podpatch_rollbacks_total": "Changes that failed and were undone.",
    "podpatch_handover_gap_seconds": "From the last handover's first write until the pod worked.",
    "podpatch_running_revision": "The DaemonSet's revision whose patches the pod runs. 0 is the provider's file.",
    "podpatch_target_revision": "The revision whose patches the node should run. 0 is the provider's file.",
    "podpatch_rollout_phase": "1 for the phase of the rollout of the DaemonSet's patches.",
    "podpatch_rollout_stage": "The last stage that this rollout has opened, counted from 1.",
    "podpatch_rollout_blocked": "1 for the node that keeps this rollout from going on.",
}
_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Sample = tuple[str, dict[str, str], float | None]  # a name, its labels, and its value or None for no series


def metrics_page(report: NodeReport, tainted: bool, rollout: RolloutSummary | None = None) -> bytes:
    lines = {
        name: [f"# HELP {name} {text}\n", f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"]
        for name, text in HELP.items()
    }
    for name, labels, value in (*_samples(report, tainted), *(_rollout_samples(report, rollout) if rollout else ())):
        if value is not None:
            pairs = ",".join(f'{key}="{text.translate(_LABEL_ESCAPES)}"' for key, text in sorted(labels.items()))
            series = f"{name}{{{pairs}}}" if pairs else name
            lines[name].append(f"{series} {float(value)}\n")
    return "".join(line for family in lines.values() for line in family).encode()


def _samples(report: NodeReport, tainted: bool) -> Iterator[Sample]:
    yield "podpatch_build_info", {"version": __version__}, 1
    yield "podpatch_ready", {}, report.ready
    yield "podpatch_problem", {}, bool(report.problem)
    yield "podpatch_gated", {}, tainted
    for pod in report.pods:
        by_pod = {"static_pod": pod.pod}  # not `pod`, which a scrape adds for the agent's own
        # Only the present state has a series. One for every state would be costly to store on a large cluster.
        yield "podpatch_state", by_pod | {"state": pod.state.value}, 1
        yield "podpatch_blocked", by_pod | {"blocker": pod.blocker}, 1 if pod.blocker else None
        yield "podpatch_healthy", by_pod, pod.healthy
        yield "podpatch_check_failing", by_pod, bool(pod.failing_check)
        yield "podpatch_pod_restarts", by_pod, pod.restarts
        yield "podpatch_contested", by_pod, pod.state == State.CONTESTED
        yield "podpatch_repairs_total", by_pod, pod.repairs
        yield "podpatch_rollbacks_total", by_pod, pod.rollbacks
        yield "podpatch_handover_gap_seconds", by_pod, pod.gap_seconds


def _rollout_samples(report: NodeReport, rollout: RolloutSummary) -> Iterator[Sample]:
    revisions = {**rollout.revisions, NO_PATCHES: 0}
    yield "podpatch_target_revision", {}, revisions.get(report.target)
    for pod in report.pods:
        # Patches that do nothing new to a pod leave it as it is, so it is on their revision too.
        digest = report.target if pod.running_change == pod.change != "" else pod.running_digest or NO_PATCHES
        yield "podpatch_running_revision", {"static_pod": pod.pod}, revisions.get(digest)
    yield "podpatch_rollout_phase", {"phase": rollout.phase}, 1
    yield "podpatch_rollout_stage", {}, rollout.stage
    yield "podpatch_rollout_blocked", {"by_node": rollout.blocked_by}, 1 if rollout.blocked_by else None
