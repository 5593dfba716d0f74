"""Finds what podpatch has left behind, where its DaemonSet was deleted without `podpatch uninstall`."""

from collections.abc import Iterator

from podpatch.core.terminal import counted, some_of
from podpatch.doctor.cluster.objects import ClusterSurvey
from podpatch.doctor.finding import Finding, NextStep, note, problem
from podpatch.names import CONDITION, NAME, REPORT_ANNOTATION


def leftovers(cluster: ClusterSurvey) -> Iterator[Finding]:
    if cluster.has_agent is not False:
        return
    nodes = cluster.nodes or ()
    # A patched pod alone is no leftover: `podpatch apply` patches one with no DaemonSet.
    marked = {node.name for node in nodes if node.has_condition or node.has_report}
    nodes_by_sign = {
        "kube-proxy is still patched": [
            pod.node for pod in cluster.pods or () if pod.is_patched and pod.node in marked
        ],
        f"the condition {CONDITION} is": [node.name for node in nodes if node.has_condition],
        f"the annotation {REPORT_ANNOTATION} is": [node.name for node in nodes if node.has_report],
    }
    evidence = [f"{sign} on {some_of(sorted(names))}" for sign, names in nodes_by_sign.items() if names]
    evidence += [f"the Lease {NAME}/{name} is still there" for name in cluster.leases]
    if marked:
        uninstall = cluster.suggest.podpatch("uninstall", "--image", "IMAGE")
        yield problem(
            "leftovers",
            f"podpatch's agents are gone, and {counted(len(marked), 'node')} may still be patched",
            evidence,
            "Deleting the DaemonSet reverts nothing. Nothing repairs or checks the patches now, so a node may lose "
            f"them at a reboot, while its condition {CONDITION} stays as it was.",
            NextStep("Revert the nodes and remove the rest, with podpatch's image:", uninstall),
            NextStep("Or install podpatch again, to keep the patches."),
        )
    elif cluster.leases:
        yield note(
            "leftover-objects",
            "podpatch's agents are gone, and some of its objects are left",
            evidence,
            "A new install would take over any pause or failed rollout that is recorded there.",
            NextStep("Remove them:", cluster.suggest.podpatch("uninstall")),
        )
