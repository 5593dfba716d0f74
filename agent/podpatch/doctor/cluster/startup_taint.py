"""Finds nodes whose startup taint no agent is going to remove."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from podpatch.core.fleet.daemonset import startup_taint
from podpatch.core.terminal import counted, some_of
from podpatch.doctor.cluster.objects import ClusterSurvey, NodeSummary, as_dict
from podpatch.doctor.finding import Finding, NextStep, problem
from podpatch.names import NAME, STARTUP_TAINT

STUCK_AFTER = timedelta(minutes=10)  # a running agent removes the taint after 5 at the latest
MAX_NAMES_IN_COMMAND = 20

_NO_AGENT = "no podpatch agent is installed to remove it"
_OTHER_KEY = "the agents are configured to remove another key"
_AUTOPILOT = "these are Autopilot nodes, where no agent can run"
_OVERDUE = "each joined more than 10 minutes ago, and a running agent removes the taint within 5"


def stuck_nodes(cluster: ClusterSurvey) -> Iterator[Finding]:
    agent = next((it for it in cluster.daemonsets or () if it.is_agent), None)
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
            *_steps(cluster, why, names, configured),
        )


def _steps(cluster: ClusterSurvey, why: str, names: list[str], configured: str) -> tuple[NextStep, NextStep]:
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
