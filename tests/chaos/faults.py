"""The faults, done to the nodes and the control plane that the run has booted."""

import time
from collections import defaultdict
from contextlib import suppress

from podpatch.cluster.transport.api import LEASE
from tests.chaos.plan import NODE_POOLS
from tests.e2e.harness.control_plane import ApiError

# The agent stops repairing after 10 drifts in an hour, by design.
MOST_DRIFTS_AN_HOUR = 8


class Faults:
    """Each method returns what it did, or None if there was nothing to do it to."""

    def __init__(self, cluster):
        self._cluster = cluster
        self.nodes = [cluster.add_node(labels={"pool": pool}, wait=False) for pool in NODE_POOLS]
        self.disturbed_at = {}  # by node: when a fault last stopped its kube-proxy
        self._drifts = defaultdict(list)
        for node in self.nodes:
            node.wait_until_up()

    def inject(self, fault, canary):
        """`canary` is an index into `nodes`, which a replacement inherits."""
        index = canary if fault.node is None or fault.kind == "deleted canary" else fault.node
        action = {
            "agent kill": self._kill_agent,
            "kubelet restart": self._restart_kubelet,
            "reboot": self._reboot,
            "drift": self._drift,
            "hung API server": self._hang_api_server,
            "deleted Lease": self._delete_lease,
            "deleted canary": self._replace_node,
        }[fault.kind]
        return action(self.nodes[index], fault.severity)

    def _kill_agent(self, node, severity):
        ctr = ("ctr", "--namespace=k8s.io")
        ours = 'labels."io.kubernetes.container.name"==podpatch'
        containers = node.run(*ctr, "containers", "list", "--quiet", ours).stdout.split()
        exit_codes = [node.run(*ctr, "tasks", "kill", "--signal=KILL", it, check=False).returncode for it in containers]
        return f"killed the agent of {node.name}" if 0 in exit_codes else None

    def _restart_kubelet(self, node, severity):
        node.stop_kubelet()
        time.sleep(seconds := 8 * severity)
        node.start_kubelet()
        return f"the kubelet of {node.name} was down for {seconds:.0f} s"

    def _reboot(self, node, severity):
        self.disturbed_at[node.name] = time.monotonic()
        node.reboot(wait=False)
        return f"rebooted {node.name}"

    def _drift(self, node, severity):
        now, drifts = time.monotonic(), self._drifts[node.name]
        if sum(it > now - 3600 for it in drifts) >= MOST_DRIFTS_AN_HOUR:
            return None
        drifts.append(now)
        self.disturbed_at[node.name] = now
        node.manifest.write_bytes(node.stock)
        return f"put the provider's file back on {node.name}"

    def _hang_api_server(self, node, severity):
        began = time.monotonic()
        with self._cluster.api_server_hung():
            time.sleep(seconds := 5 + 40 * severity)
        # No node could report meanwhile.
        self.disturbed_at = {name: at + time.monotonic() - began for name, at in self.disturbed_at.items()}
        return f"the API server hung for {seconds:.0f} s"

    def _delete_lease(self, node, severity):
        with suppress(ApiError):
            self._cluster.request("DELETE", LEASE)
            return "deleted the Lease"
        return None

    def _replace_node(self, node, severity):
        index = self.nodes.index(node)
        self.disturbed_at[node.name] = time.monotonic()
        self._cluster.remove_node(node)
        self.nodes[index] = self._cluster.add_node(labels={"pool": NODE_POOLS[index]}, wait=False)
        self.disturbed_at[self.nodes[index].name] = time.monotonic()
        return f"deleted {node.name}, and added {self.nodes[index].name}"
