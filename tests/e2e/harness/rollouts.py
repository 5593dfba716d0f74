"""Watching a rollout: what the ledger says, and what the nodes really do."""

import json
import threading
from contextlib import contextmanager

from podpatch.cluster.transport.api import DAEMONSET, LEASE
from podpatch.core.digest import digest_of
from podpatch.core.rollout.ledger import read_ledger
from podpatch.install.packing import sources_in
from tests.e2e.harness.shell import eventually

ALL_AT_ONCE = "--max-unavailable=100%"  # so that only the canary and the waves hold nodes back
ROLE = "/apis/rbac.authorization.k8s.io/v1/namespaces/podpatch/roles/podpatch"


def ledger(cluster):
    found = read_ledger(cluster.get(LEASE)["metadata"].get("annotations", {}))
    assert found, "the Lease has no ledger"
    return found


def rollout(cluster):
    """The ledger's record of the DaemonSet's patches."""
    return ledger(cluster).rollout(digest_of(sources_in(cluster.get(DAEMONSET))))


def failures(cluster):
    return [(failure.node, failure.cause) for failure in rollout(cluster).failures]


def wait_for_phase(cluster, phase, timeout=90):
    __tracebackhide__ = True

    def reached():
        record = rollout(cluster)
        assert record.phase == phase, ledger(cluster)
        return record

    return eventually(reached, f"the phase {phase}", timeout=timeout, every=0.25)


def wait_for_canary(cluster, nodes, period):
    """The canary, once it runs the change."""
    __tracebackhide__ = True

    def canary():
        wave = ledger(cluster).canary
        return next((node for node in nodes if wave and node.name == wave.node and all_run([node], period)), None)

    return eventually(canary, "a canary", every=0.25)


def all_run(nodes, period):
    return all(node.kube_proxy.works_with(period) for node in nodes)


def wait_until_all_run(nodes, period):
    __tracebackhide__ = True

    def reached():
        assert all_run(nodes, period), {node.name: (node.state(), node.kube_proxy.periods()) for node in nodes}
        return True

    eventually(reached, f"every kube-proxy to work with {period}", every=0.25)


def wait_until_done(cluster, **options):
    __tracebackhide__ = True
    return cluster.podpatch("status", "--wait=100s", **options)


def starts(nodes):
    return [node.kube_proxy.starts() for node in nodes]


def as_json(cluster, *words):
    return json.loads(cluster.podpatch(*words, "--output=json", check=False).stdout)


def node_statuses(cluster):
    """From `status`, in the order of the nodes' names."""
    return sorted(as_json(cluster, "status")["nodes"], key=lambda node: node["name"])


def forbid_coordinating(cluster):
    """Agents can still read the Leases, but none can be elected or write the ledger."""
    role = cluster.get(ROLE)
    for rule in role["rules"]:
        rule["verbs"] = [verb for verb in rule["verbs"] if verb in ("get", "list", "watch")]
    cluster.request("PUT", ROLE, role | {"rules": [rule for rule in role["rules"] if rule["verbs"]]})


def is_restarting(node):
    return not node.kube_proxy.answers()


@contextmanager
def one_at_a_time(nodes, is_changing=is_restarting):
    """Fails if two of the nodes are seen changing at once, or if none is ever seen changing."""
    seen, ended = set(), threading.Event()

    def watch():
        while not ended.wait(0.1):
            changing = [node for node in nodes if is_changing(node)]
            # The first may have finished while the others were asked.
            if changing and is_changing(changing[0]):
                seen.add(tuple(node.name for node in changing))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
    assert {len(names) for names in seen} == {1}, seen
