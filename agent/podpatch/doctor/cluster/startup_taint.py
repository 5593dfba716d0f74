"""Nodes whose startup taint no agent is going to remove."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from podpatch.core.terminal import counted
from podpatch.doctor.cluster.objects import Cluster, Node
from podpatch.doctor.finding import Finding, Step, some
from podpatch.names import NAME, STARTUP_TAINT

STUCK_AFTER = timedelta(minutes=10)  # a running agent removes the taint after 5 at the latest
MOST_NAMED = 20

_NO_AGENT = "no podpatch agent is installed to remove it"
_OTHER_KEY = "the agents are configured to remove another key"
_AUTOPILOT = "these are Autopilot nodes, where no agent can run"
_OVERDUE = "each joined more than 10 minutes ago, and a running agent removes the taint within 5"


def stuck_nodes(cluster: Cluster) -> Iterator[Finding]:
    configured, no_agent = cluster.startup_taint, cluster.has_agent is False

    def why_stuck(node: Node, key: str) -> str:
        if no_agent:
            return _NO_AGENT
        if key != configured:
            return _OTHER_KEY
        if node.is_autopilot:
            return _AUTOPILOT
        return _OVERDUE if cluster.now - node.metadata.creation_timestamp > STUCK_AFTER else ""

    stuck = defaultdict(list)
    for node in cluster.nodes or ():
        for key in {taint.key for taint in node.spec.taints} & {configured, STARTUP_TAINT}:
            if why := why_stuck(node, key):
                stuck[key, why].append(node.metadata.name)
    for (key, why), names in stuck.items():
        yield Finding(
            "stuck-nodes",
            "problem",
            f"podpatch's startup taint is stuck on {counted(len(names), 'node')}",
            (f"{key} is on {some(names)}", why),
            "Workloads are kept off such a node, and many of them can stop the autoscaler from adding more.",
            _steps(cluster, why, names),
        )


def _steps(cluster: Cluster, why: str, names: list[str]) -> tuple[Step, Step]:
    if why == _OVERDUE:
        ungate = cluster.suggest.podpatch("ungate", "--older-than", "10m")
        return (
            Step("See why no agent runs there:", cluster.suggest.kubectl("-n", NAME, "get", "pods", "-o", "wide")),
            Step("Remove the taint, which lets workloads onto unpatched nodes:", ungate),
        )
    arguments, lasting_fix = {
        _NO_AGENT: ([], "Then install podpatch, or take the taint out of the node pools' settings."),
        _OTHER_KEY: ([f"--startup-taint={STARTUP_TAINT}"], f"Then give the node pools {cluster.startup_taint}."),
        _AUTOPILOT: (names if len(names) <= MOST_NAMED else ["NODE"], "Then take it out of their ComputeClass."),
    }[why]
    return Step("Remove the taint:", cluster.suggest.podpatch("ungate", *arguments)), Step(lasting_fix)
