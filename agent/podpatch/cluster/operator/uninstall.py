"""Removes podpatch from a cluster. Nodes are reverted first, while their agents are still there to do it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from podpatch.cluster.operator import leftovers
from podpatch.cluster.operator.fleet import read_nodes
from podpatch.cluster.operator.leftovers import NAMESPACE
from podpatch.cluster.operator.polling import poll
from podpatch.cluster.operator.switches import annotate_lease
from podpatch.cluster.transport.api import DAEMONSET, LEASES, PODS, Api
from podpatch.cluster.transport.errors import ApiFailure, Conflict
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet import removal
from podpatch.core.fleet.daemonset import (
    agent_container,
    gitops_tool,
    helm_release,
    is_relay_only,
    pod_spec_of,
    startup_taint,
)
from podpatch.core.fleet.node_status import ObservedNode
from podpatch.core.rollout.annotations import JsonView
from podpatch.core.rollout.removal import NO_REMOVAL
from podpatch.core.rollout.stops import Pause, pause_patch
from podpatch.core.terminal import counted, duration, one_line, some_of
from podpatch.errors import Refusal
from podpatch.install.objects import install_objects
from podpatch.install.settings import InstallSettings
from podpatch.names import CONTROL_PLANE_LEASE, NAME, NAME_LABEL


class Leftovers(NamedTuple):
    unreverted: dict[str, str]  # by node, with the reason
    uncleaned: dict[str, str]  # reverted, but podpatch's annotations, condition or taint could not be removed
    namespace: bool


def wait_for_agents(
    api: Api, pod_spec: JsonView, timeout: float, say: Callable[[str], None], *, force: bool = False
) -> list[ObservedNode]:
    """The nodes, once no agent is reverting any more or the time is up. An API server may restart at any moment."""
    shown, deadline = "", time.monotonic() + timeout
    for nodes in poll(lambda: list(read_nodes(api, pod_spec)), timeout, expect_outage=True):
        if not (reverting := [node.name for node in nodes if removal.is_reverting(node, force)]):
            break
        done, left = sum(map(removal.is_clean, nodes)), duration(max(60, deadline - time.monotonic()))
        progress = f"Reverted {done:,}; waiting for the agent on {some_of(reverting, 3)}, at most {left} more."
        if progress != shown:
            say(shown := progress)
    return nodes


class Uninstall:
    """The constructor only reads the cluster, so nothing has changed if it raises. `run` makes the changes."""

    def __init__(self, api: Api, image: str | None, taint: str | None, pause: Pause) -> None:
        self._api, self._pause = api, pause
        self._defaults = {item["kind"]: item for item in install_objects((), InstallSettings())}
        self.daemonset = api.find(DAEMONSET)
        installed = pod_spec_of(self.daemonset or self._defaults["DaemonSet"])
        self._agents_patch = bool(self.daemonset) and not is_relay_only(installed)
        self._pod_spec = installed if self._agents_patch else pod_spec_of(self._defaults["DaemonSet"])
        self.taint = taint or startup_taint(installed)
        self.image = image or (agent_container(installed)["image"] if self.daemonset else "")
        if self.daemonset and (tool := gitops_tool(self.daemonset)):
            effect = "reverts only with revertOnUninstall" if helm_release(self.daemonset) else "reverts nothing"
            raise Refusal(
                f"{tool} manages the DaemonSet, and would put it back",
                f"Remove podpatch from {tool} so that the DaemonSet is deleted, which {effect}; then run "
                f"`podpatch uninstall --image {one_line(self.image)}`. To revert now: `podpatch pause --all --revert`.",
            )
        if not self.image and (
            patched := [node.name for node in self._nodes() if removal.needs_revert_pod(node, False)]
        ):
            raise Refusal(
                f"the DaemonSet is gone, and these nodes may still be patched: {some_of(patched, 3)}",
                "Name podpatch's image with --image, so that a pod on each can revert it.",
            )

    def run(self, say: Callable[[str], None]) -> Leftovers:
        nodes = self._let_agents_revert(say) if self._agents_patch else self._nodes()
        had_an_agent = {node.name for node in nodes if self._agents_patch and node.agent and node.agent.has_run}
        leftovers.stop_agents(self._api, unreachable={node.name for node in nodes if not node.reachable})

        patched = [node for node in self._nodes() if removal.needs_revert_pod(node, node.name in had_an_agent)]
        errors = {node.name: "no revert pod ran" if node.reachable else "the node is unreachable" for node in patched}
        if reachable := [node.name for node in patched if node.reachable]:
            say(f"Reverting {counted(len(reachable), 'node')} with a pod on each.")
            lock = self._api.find(f"{LEASES}/{CONTROL_PLANE_LEASE}") or {}
            control_plane = removal.control_plane_order(patched, lock.get("spec", {}).get("holderIdentity", ""))
            others = [name for name in reachable if name not in control_plane]
            self._prepare_namespace()
            for node, error in chain(self._revert_in_turn(control_plane, reachable), self._run_revert_pods(others)):
                errors[node] = error
                say(f"{node}: {one_line(error) or 'reverted'}")
        unreverted = {node: error for node, error in errors.items() if error}

        say("Removing podpatch's annotations and objects.")
        leftovers.recreate_mirror_pods(self._api)
        uncleaned = leftovers.clean_nodes(self._api, unreverted, self.taint)
        return Leftovers(unreverted, uncleaned, namespace=not leftovers.delete_objects(self._api))

    def _nodes(self) -> list[ObservedNode]:
        return list(read_nodes(self._api, self._pod_spec))

    def _let_agents_revert(self, say: Callable[[str], None]) -> list[ObservedNode]:
        timeout = removal.agent_timeout(self._pod_spec, self._nodes())
        annotate_lease(self._api, lambda _: pause_patch(Switch.UNINSTALL, self._pause) | NO_REMOVAL)
        say(
            "Asked every node to revert. If this is interrupted, run it again, or go back with `podpatch resume --all`."
        )
        nodes = wait_for_agents(self._api, self._pod_spec, timeout, say, force=self._pause.force)
        refused = {node.name: why for node in nodes if node.agent and (why := removal.refusal(node))}
        if refused and not self._pause.force:
            raise Refusal(
                f"{some_of(list(refused), 3)} refused to revert {one_line(next(iter(refused.values())))}",
                "The agents are still installed. Run `podpatch uninstall --force` to revert anyway, or "
                "`podpatch resume --all` to patch the other nodes again.",
            )
        return nodes

    def _prepare_namespace(self) -> None:
        """`kubectl delete -f` and `helm uninstall` delete the namespace too, and it may still be terminating."""
        if all(poll(lambda: leftovers.is_namespace_terminating(self._api), leftovers.NAMESPACE_SECONDS)):
            raise Refusal(
                f"the namespace {NAME} is stuck terminating", f"`kubectl describe namespace {NAME}` says why."
            )
        if self._api.find(NAMESPACE) is None:
            self._api.create(NAMESPACE.rpartition("/")[0], self._defaults["Namespace"])
        with suppress(Conflict):  # a pod is refused until its service account exists
            self._api.create(f"{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})

    def _revert_in_turn(self, nodes: Sequence[str], reachable: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Reverts control-plane nodes one at a time, since revert pods have no token to take the lock themselves."""
        failed = ""
        for node in nodes:
            if failed and not self._pause.force:
                yield node, f"left patched, since etcd or the API server on {failed} may be down. --force reverts it"
                continue
            unreachable = [(node, "the node is unreachable")]
            for _, error in self._run_revert_pods([node]) if node in reachable else unreachable:
                failed = node if error else failed
                yield node, error

    def _run_revert_pods(self, nodes: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yields each node with its error, or "". A tenth go at a time, since each loses its pod for a moment."""
        at_once = max(1, len(nodes) // 10)
        pending = list(reversed(nodes))
        running: dict[str, tuple[str, float]] = {}  # by pod: its node and its deadline

        def list_pods() -> dict[str, JsonView]:
            query = {"labelSelector": f"{NAME_LABEL}={removal.REVERT_POD}"}
            return {pod["metadata"]["name"]: pod for pod in self._api.list(PODS, query=query)}

        limit = (math.ceil(len(nodes) / at_once) + 1) * (removal.REVERT_SECONDS + 60)  # reached only in an outage
        for pods in poll(list_pods, limit, expect_outage=True):
            for name, (node, deadline) in list(running.items()):
                error = removal.revert_pod_error(pods[name]) if name in pods else "the revert pod was deleted"
                if error is not None or time.monotonic() >= deadline:
                    del running[name]
                    self._api.delete(f"{PODS}/{name}", query={"gracePeriodSeconds": 0})
                    yield node, "the revert pod did not finish in time" if error is None else error
            while pending and len(running) < at_once:
                node = pending.pop()
                try:
                    pod = self._api.create(
                        PODS, removal.revert_pod(self._pod_spec, self.image, node, self._pause.force)
                    )
                    running[pod["metadata"]["name"]] = node, time.monotonic() + removal.REVERT_SECONDS
                except ApiFailure as failure:
                    yield node, str(failure)
            if not running:
                return
