"""Finds what no agent will clean up: what a deleted DaemonSet has left behind, and a startup taint that is stuck."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from podpatch.core.fleet.daemonset import startup_taint
from podpatch.core.terminal import counted, some_of
from podpatch.doctor.cluster.objects import ClusterSurvey, NodeSummary, as_dict
from podpatch.doctor.finding import Finding, NextStep, note, problem
from podpatch.names import CONDITION, NAME, REPORT_ANNOTATION, STARTUP_TAINT

STUCK_AFTER = timedelta(minutes=10)  # a running agent removes the taint after 5 at the latest
MAX_NAMES_IN_COMMAND = 20

_NO_AGENT = "no podpatch agent is installed to remove it"
_OTHER_KEY = "the agents are configured to remove another key"
_AUTOPILOT = "these are Autopilot nodes, where no agent can run"
_OVERDUE = "each joined more than 10 minutes ago, and a running agent removes the taint within 5"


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


def stuck_nodes(cluster: ClusterSurvey) -> Iterator[Finding]:
    agent = next((daemonset for daemonset in cluster.daemonsets or () if daemonset.is_agent), None)
    configured = startup_taint({"containers": list(map(as_dict, agent.pod.containers))}) if agent else STARTUP_TAINT
    no_agent = cluster.has_agent is False

    def why_stuck(node: NodeSummary, key: str) -> str:
        if no_agent:
            return _NO_AGENT
        if key != configured:
            return _OTHER_KEY
        if node.is_autopilot:
            return _AUTOPILOT
        return _OVERDUE if node.created and cluster.now - node.created > STUCK_AFTER else ""

    stuck = defaultdict(list)
    for node in cluster.nodes or ():
        for key in sorted({configured, STARTUP_TAINT}.intersection(node.taint_keys)):
            if why := why_stuck(node, key):
                stuck[key, why].append(node.name)
    for (key, why), names in stuck.items():
        yield problem(
            "stuck-nodes",
            f"podpatch's startup taint is stuck on {counted(len(names), 'node')}",
            [f"{key} is on {some_of(sorted(names))}", why],
            "Workloads are kept off such a node, and many of them can stop the autoscaler from adding more.",
            *_steps_to_untaint(cluster, why, names, configured),
        )


def _steps_to_untaint(cluster: ClusterSurvey, why: str, names: list[str], configured: str) -> tuple[NextStep, NextStep]:
    if why == _OVERDUE:
        ungate = cluster.suggest.podpatch("ungate", "--older-than", "10m")
        return (
            NextStep("See why no agent runs there:", cluster.suggest.kubectl("-n", NAME, "get", "pods", "-o", "wide")),
            NextStep("Remove the taint, which lets workloads onto unpatched nodes:", ungate),
        )
    arguments, lasting_fix = {
        _NO_AGENT: ([], "Then install podpatch, or take the taint out of the node pools' settings."),
        _OTHER_KEY: ([f"--startup-taint={STARTUP_TAINT}"], f"Then give the node pools {configured}."),
        _AUTOPILOT: (names if len(names) <= MAX_NAMES_IN_COMMAND else ["NODE"], "Then fix their ComputeClass."),
    }[why]
    return NextStep("Remove the taint:", cluster.suggest.podpatch("ungate", *arguments)), NextStep(lasting_fix)
