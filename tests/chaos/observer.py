"""Twice a second, compares what `status` and the Lease say with what the kube-proxy processes do."""

import json
import re
import threading
import time
from contextlib import suppress

from podpatch.core.rollout.verdicts import read_verdicts

from podpatch.cluster.operator.fleet import read_fleet
from podpatch.cluster.transport.api import LEASE, connect
from podpatch.cluster.transport.errors import ApiFailure
from podpatch.core.fleet.status_json import fleet_json
from tests.chaos import invariants
from tests.chaos.invariants import KubeProxyFacts

# `status` reads reports, so it can't know at once that a node has lost power or that its pod was overwritten.
REPORT_LAG_SECONDS = 15
_COUNTDOWN = re.compile(r", \w+ left")


class Observer:
    def __init__(self, cluster, faults, note):
        self.changes = {}
        self.violations = []
        self.successes_checked = 0
        self.status = None  # the latest, if it is about the newest change
        self.rolling_out = threading.Lock()  # held while the DaemonSet changes, so that no look mixes two changes
        self._cluster, self._faults, self._note = cluster, faults, note
        self._api = connect(cluster.kubeconfig)
        self._said = {}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()

    def proxies(self, nodes, worked_before=None):
        facts = {}
        for node in nodes:
            lag = time.monotonic() - self._faults.disturbed_at.get(node.name, float("-inf"))
            working = _working(node) | (worked_before or {}).get(node.name, set())
            facts[node.name] = KubeProxyFacts(working, _started(node), lag < REPORT_LAG_SECONDS)
        return facts

    def _watch(self):
        try:
            while not self._ended.wait(0.5):
                with self.rolling_out, suppress(ApiFailure):
                    if self.changes:
                        self._look()
        except Exception as error:
            self.violations.append(f"the invariants could not be checked: {error!r}")
            raise

    def _look(self):
        before = {node.name: _working(node) for node in list(self._cluster.nodes)}
        status = json.loads(json.dumps(fleet_json(read_fleet(self._api))))  # as `status -o json` prints it
        proxies = self.proxies(list(self._cluster.nodes), before)
        lease = self._api.find(LEASE) or {"metadata": {}}
        verdicts = read_verdicts(lease["metadata"].get("annotations", {}))
        self._note_changes(status, verdicts, proxies)
        self.successes_checked += len(list(invariants.successes(status, list(self.changes.values())[-1])))
        for violation in (
            *invariants.false_successes(status, self.changes, proxies),
            *invariants.blamed_good_changes(status, verdicts, self.changes),
            *invariants.bad_changes_that_spread(self.changes, proxies),
        ):
            if violation not in self.violations:
                self.violations.append(violation)
                self._note(f"VIOLATION: {violation}")
        self.status = status

    def _note_changes(self, status, verdicts, proxies):
        said = {
            f"{it['name']} is": f"{it['state']}: {_COUNTDOWN.sub('', it['reason'])[:200]}" for it in status["nodes"]
        }
        said |= {f"{name} works with": ", ".join(sorted(it.working)) or "nothing" for name, it in proxies.items()}
        for verdict in verdicts.values():
            attempts = ", ".join(f"{it.node} {it.result}" for it in verdict.attempts)
            said[f"the Lease has for {', '.join(verdict.names) or 'earlier patches'}:"] = attempts
        for subject, text in said.items():
            if self._said.get(subject) != text:
                self._note(f"    {subject} {text}", shown=False)
        self._said = said


def _working(node):
    with suppress(OSError):
        period = node.kube_proxy.min_sync_period()
        if node.kube_proxy.works_with(period):
            return {period}
    return set()


def _started(node):
    with suppress(FileNotFoundError):
        return set(re.findall(r'FLAG: --iptables-min-sync-period="(\w+)"', node.kube_proxy.log()))
    return set()
