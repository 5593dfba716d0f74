"""How long a real node is without kube-proxy, with podpatch and with `sed -i`, in one run.

A node is without it from the first request that goes unanswered until an instance has synced. Each of sed's series has
a node of its own, where it mostly waits for the kubelet, so they run side by side, after podpatch's.
Run as root: python -m benchmarks.handover
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import NamedTuple

from tests.e2e.harness.agent import CRASH_WORDS, crashing, sync_every
from tests.e2e.harness.cluster import running_cluster
from tests.e2e.harness.node import MANIFEST, MANIFESTS
from tests.e2e.harness.shell import eventually
from tests.e2e.harness.tools import Tools

CHANGES, REPAIRS, REVERTS, OUR_ROLLBACKS, SED_ROLLBACKS, BACK_TO_BACK = 7, 5, 5, 15, 5, 10
OVERWRITE_SECONDS = 60
# sed's repairs count as crashes, and the kubelet's back-off doubles with each. That series is cut off here.
PATIENCE = 150
# Before each write. The kubelet is busy with a pod for its first two seconds, and lets it run on until then.
REST = 2
# By then the kubelet has stopped a pod whose manifest it saw change.
KUBELET_REACTS = 4

_chance = random.Random(1)

SED_LOOP = f"""
cd {MANIFESTS}
inotifywait -m -e close_write --include kube-proxy.manifest . | while read -r event; do
  sed -i s/iptables-min-sync-period=10s/iptables-min-sync-period=2s/ kube-proxy.manifest
done
"""


def rest():
    """Up to a second more, so that writes fall anywhere between two of the kubelet's looks at its containers."""
    time.sleep(REST + _chance.random())


class Sed:
    def __init__(self, node):
        self.node = node

    def change(self, period):
        self._set("iptables-min-sync-period", period)

    def guard(self):
        loop = self.node.start("sed", "sh", "-c", SED_LOOP)
        eventually(lambda: loop.check() and "Watches established" in loop.output())

    def break_and_recover(self, _attempt):
        """As an operator who undoes the edit the instant that the crash is logged."""
        crashes = self.node.kube_proxy.log().count(CRASH_WORDS)
        self._set("kubeconfig", "/no/such/kubeconfig")
        eventually(lambda: self.node.kube_proxy.log().count(CRASH_WORDS) > crashes, every=0.02)
        self._set("kubeconfig", "/var/lib/kube-proxy/kubeconfig")

    def revert(self):
        self.node.manifest.write_bytes(self.node.stock)

    def rest(self):
        rest()

    def _set(self, flag, value):
        self.node.run("sed", "-i", "-E", f"s|--{flag}=[^ ]+|--{flag}={value}|", MANIFEST)


class Podpatch:
    def __init__(self, node):
        self.node = node
        self._agent = node.start_agent(sync_every("2s"))

    def change(self, period):
        self._agent.set_patch(sync_every(period))

    def guard(self):
        """The agent always does."""

    def break_and_recover(self, attempt):
        self._agent.set_patch(crashing(timeout=f"{30 + attempt}s"))  # What has failed once is not tried again.

    def revert(self):
        """By a patch that selects another version, since `run` refuses an empty file."""
        self._agent.set_patch(sync_every("2s", versions="<1.0"))

    def rest(self):
        self.node.wait_for("patched", "rolled-back", "skipped")
        rest()


class Seconds(NamedTuple):
    without_kube_proxy: float
    in_all: float


def replaced(node, period, cause, timeout=90):
    """Runs `cause`, and waits for another kube-proxy with that period."""
    proxy, before = node.kube_proxy, node.kube_proxy.started()
    with proxy.outages() as outages:
        began = time.monotonic()
        cause()
        eventually(lambda: proxy.started() != before and proxy.works_with(period), timeout=timeout, every=0.05)
        ended = time.monotonic()
    return Seconds(sum(outages.lengths), ended - began)


def changes(tool):
    gaps = []
    for period in (f"{11 + number}s" for number in range(CHANGES)):
        tool.rest()
        gaps.append(replaced(tool.node, period, lambda period=period: tool.change(period)).without_kube_proxy)
    return gaps


def patch_and_guard(tool):
    tool.rest()
    if not tool.node.kube_proxy.works_with("2s"):
        replaced(tool.node, "2s", lambda: tool.change("2s"))
    tool.guard()


def repaired(node, deadline):
    """The seconds without kube-proxy after one drift: 0 if the repair came before the kubelet read the file."""
    with node.kube_proxy.outages() as outages:
        node.manifest.write_bytes(node.stock)
        time.sleep(KUBELET_REACTS)
        eventually(lambda: node.kube_proxy.works_with("2s"), timeout=max(1, deadline - time.monotonic()), every=0.05)
    return sum(outages.lengths)


def repairs(tool):
    """The seconds of each, and whether the last one ended before the patience did."""
    node, gaps = tool.node, []
    patch_and_guard(tool)
    deadline = time.monotonic() + PATIENCE
    for _ in range(REPAIRS):
        tool.rest()
        began = time.monotonic()
        try:
            gaps.append(repaired(node, deadline))
        except AssertionError:
            if time.monotonic() < deadline or node.kube_proxy.synced():
                raise
            return [*gaps, deadline - began], False
    return gaps, True


def rollbacks(tool, attempts, *, rested=True):
    period, seconds = tool.node.kube_proxy.min_sync_period(), []
    for attempt in attempts:
        if rested:
            tool.rest()
        seconds.append(replaced(tool.node, period, lambda attempt=attempt: tool.break_and_recover(attempt)))
    return seconds


def reverts(tool):
    gaps = []
    for period in (f"{21 + number}s" for number in range(REVERTS)):
        tool.rest()
        replaced(tool.node, period, lambda period=period: tool.change(period))
        tool.rest()
        gaps.append(replaced(tool.node, "10s", tool.revert).without_kube_proxy)
        assert eventually(lambda: tool.node.manifest.read_bytes() == tool.node.stock)
    return gaps


def overwritten(tool):
    """The seconds without kube-proxy, in all, while another writer puts the provider's file back every second."""
    node = tool.node
    patch_and_guard(tool)
    tool.rest()
    with node.kube_proxy.outages() as outages:
        for _ in range(OVERWRITE_SECONDS):
            node.manifest.write_bytes(node.stock)
            time.sleep(1)
    return sum(outages.lengths)


def on_a_new_node(cluster, measure):
    """The kubelet counts each start of the provider's pod towards its back-off, which one series would pass on."""
    node = cluster.add_node()
    result = measure(Podpatch(node))
    cluster.remove_node(node)
    return result


def main():
    ours = (changes, repairs, partial(rollbacks, attempts=range(OUR_ROLLBACKS)))
    seds = (changes, repairs, partial(rollbacks, attempts=range(SED_ROLLBACKS)), reverts, overwritten)
    tools = Tools()
    with running_cluster(tools) as cluster, ThreadPoolExecutor() as pool:
        podpatch = Podpatch(cluster.add_node())
        our_changes, (our_repairs, all_ours), our_rollbacks = (measure(podpatch) for measure in ours)
        back_to_back = rollbacks(podpatch, range(OUR_ROLLBACKS, OUR_ROLLBACKS + BACK_TO_BACK), rested=False)
        cluster.remove_node(podpatch.node)
        our_reverts, our_overwritten = on_a_new_node(cluster, reverts), on_a_new_node(cluster, overwritten)
        nodes = cluster.add_nodes(len(seds))
        running = [pool.submit(measure, Sed(node)) for measure, node in zip(seds, nodes, strict=True)]
        sed_results = [it.result() for it in running]
    sed_changes, (sed_repairs, all_seds), sed_rollbacks, sed_reverts, sed_overwritten = sed_results
    assert all_ours, f"podpatch's repairs did not end: {our_repairs}"

    print(f"| seconds without kube-proxy, Kubernetes {tools.version} | podpatch | `sed -i` | ratio |")
    print("|---|---|---|---|")
    row(f"a change, median of {CHANGES}", median(our_changes), median(sed_changes))
    row(f"a change, longest of {CHANGES}", max(our_changes), max(sed_changes))
    row(f"{REPAIRS} repairs in a row, in all", sum(our_repairs), sum(sed_repairs), cut_off=not all_seds)
    row(f"back to the provider's exact bytes, median of {REVERTS}", median(our_reverts), median(sed_reverts))
    row(f"the same, longest of {REVERTS}", max(our_reverts), max(sed_reverts))
    row(f"another writer restores the file every second for {OVERWRITE_SECONDS} s", our_overwritten, sed_overwritten)
    what = "from a crashing change until the good pod works"
    our_totals, sed_totals = ([it.in_all for it in series] for series in (our_rollbacks, sed_rollbacks))
    row(f"{what}, median of {OUR_ROLLBACKS} (`sed`: of {SED_ROLLBACKS})", median(our_totals), median(sed_totals))
    row("the same, longest", max(our_totals), max(sed_totals))
    total, gap = max(it.in_all for it in back_to_back), max(it.without_kube_proxy for it in back_to_back)
    print(f"| the same on a pod that has just started, longest of {BACK_TO_BACK} | {total:.1f} | | |")
    print(f"| of that, without kube-proxy, longest | {gap:.1f} | | |")


def row(what, ours, seds, *, cut_off=False):
    over, under = ("over ", "under ") if cut_off else ("", "")
    ratio = f"{under}{ours / seds:.2f}" if seds else ""
    print(f"| {what} | {ours:.1f} | {over}{seds:.1f} | {ratio} |")


if __name__ == "__main__":
    main()
