"""What must hold whatever the faults. Each function takes what was seen, and yields a sentence for each violation.

`changes` has every change so far by its name, the newest last. `status` is the output of `podpatch status -o json`.
"""

from typing import NamedTuple

from tests.chaos.plan import STOCK_PERIOD

MOST_NODES = 2


class KubeProxyFacts(NamedTuple):
    """From a node's kube-proxy itself, with no word from podpatch."""

    working: set[str]  # the period of a process that had synced, just before or just after `status` was read
    started: set[str]  # the period of every process that has ever started there, from their log
    just_disturbed: bool = False  # a fault has stopped it so recently that the node's report may lag


def successes(status, newest):
    """(node, names of the patches) wherever `status` says that a pod works."""
    for node in status["nodes"]:
        for pod in node["pods"]:
            recovered = node["state"] == "rolled-back" and pod["desiredPatches"] == [newest.name]
            if node["state"] == "patched" or recovered:
                yield node["name"], pod["patches"]


def false_successes(status, changes, proxies):
    newest = list(changes.values())[-1]
    claims = dict(successes(status, newest))
    for node, patches in claims.items():
        change, proxy = changes[patches[0]] if patches else None, proxies[node]
        period = change.period if change else STOCK_PERIOD
        has_worked = period in proxy.started and (not change or change.is_good)
        if period not in proxy.working and not (proxy.just_disturbed and has_worked):
            yield f"status says that {node} works with {period}, but its kube-proxy works with {sorted(proxy.working)}"
    if status["ok"] and any(claims.get(node["name"]) != [newest.name] for node in status["nodes"]):
        yield f"status says that all is up to date, but not every node has {newest.name}"


def blamed_good_changes(status, verdicts, changes):
    good = {name for name, change in changes.items() if change.is_good}
    for node in status["nodes"]:
        for pod in node["pods"]:
            if pod["state"] in ("rolled-back", "failed", "held") and good & set(pod["desiredPatches"]):
                yield f"{node['name']} is {pod['state']} on {pod['desiredPatches'][0]}, which is good: {pod['reason']}"
    for verdict in verdicts.values():
        # One canary that stops answering is no verdict on the change. Two are.
        failures = [it for it in verdict.attempts if it.failed]
        if good & set(verdict.names) and [it.result for it in failures] not in ([], ["lost"]):
            results = ", ".join(f"{it.result} on {it.node}" for it in failures)
            yield f"the Lease blames {verdict.names[0]}, which is good: {results}"


def nodes_reached(change, proxies):
    return sorted(node for node, proxy in proxies.items() if change.period in proxy.started)


def bad_changes_that_spread(changes, proxies):
    for change in changes.values():
        if not change.is_good and len(nodes := nodes_reached(change, proxies)) > MOST_NODES:
            yield f"{change.name}, which {change.kind}, has run on {', '.join(nodes)}"


def nodes_without_a_working_pod(changes, proxies):
    """For the end of a rollout. After a good change, the pod must also be that change's."""
    newest = list(changes.values())[-1]
    good = {STOCK_PERIOD, *(change.period for change in changes.values() if change.is_good)}
    for node, proxy in proxies.items():
        if not proxy.working & good:
            yield f"{node} has no working kube-proxy"
        elif newest.is_good and newest.period not in proxy.working:
            yield f"{node} does not run {newest.name}"
