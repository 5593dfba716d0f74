"""What the chart's pre-delete hook does. It only writes the Lease and reads reports: the agents do all the rest."""

from collections.abc import Callable
from datetime import UTC, datetime

from msgspec.structs import replace

from podpatch.cluster.operator.fleet import read_nodes
from podpatch.cluster.operator.polling import poll
from podpatch.cluster.operator.switches import annotate_lease
from podpatch.cluster.operator.uninstall import wait_for_agents
from podpatch.cluster.transport.api import Api, Json
from podpatch.core.fleet import removal
from podpatch.core.fleet.daemonset import pod_spec_of
from podpatch.core.rollout.removal import Removal, removal_patch
from podpatch.core.terminal import some_of
from podpatch.names import NAME

ERASE_SECONDS = 60


def revert_all(api: Api, daemonset: Json, say: Callable[[str], None]) -> dict[str, str]:
    """The nodes that could not be reverted, with the reason. If there are none, no Node keeps a report or condition."""
    pod_spec = pod_spec_of(daemonset)
    timeout = removal.agent_timeout(pod_spec, list(read_nodes(api, pod_spec)))
    order = Removal(daemonset_uid=daemonset["metadata"]["uid"], at=datetime.now(UTC))
    annotate_lease(api, lambda _: removal_patch(order))
    say("Asked every node to revert.")
    nodes = wait_for_agents(api, pod_spec, timeout, say)
    if unreverted := removal.not_reverted(nodes):
        return unreverted

    annotate_lease(api, lambda _: removal_patch(replace(order, all_reverted=True)))
    for nodes in poll(lambda: list(read_nodes(api, pod_spec)), ERASE_SECONDS, expect_outage=True):
        if not any(node.annotation and removal.has_working_agent(node) for node in nodes):
            break
    if reporting := [node.name for node in nodes if node.annotation]:
        say(f"Warning: {some_of(reporting)} kept a report and a condition. `podpatch uninstall` removes them.")
    return {}


def still_patched(api: Api) -> dict[str, str]:
    """As `revert_all`, where the DaemonSet is gone already and there are no agents to ask."""
    return removal.not_reverted(read_nodes(api, {"containers": [{"name": NAME}]}))
