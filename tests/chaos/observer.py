"""Twice a second, compares what `status` says with what the kube-proxy processes do, and checks the invariants."""

import json
import math
import re
import threading
import time
from contextlib import suppress

from podpatch.cluster.operator.fleet import read_fleet
from podpatch.cluster.transport.api import connect
from podpatch.cluster.transport.errors import ApiFailure
from podpatch.core.fleet.status_json import fleet_json
from podpatch.core.fleet.suggestions import Suggestions
from tests.chaos import invariants
from tests.chaos.invariants import KubeProxyFacts, Story
from tests.chaos.plan import NODE_POOLS, STOCK_PERIOD

_COUNTDOWN = re.compile(r", \w+ left|, at most \w+ more")


class Observer:
    def __init__(self, cluster, faults, note):
        self.story = Story()
        self.violations = []
        self.successes_checked = self.moves_checked = 0
        self.status = None  # the latest, if it was read after the last command
        self.commanding = threading.Lock()  # held during a command, so that no look mixes before and after
        self._faults, self._note = faults, note
        self._api = connect(cluster.kubeconfig)
        self._said = {}
        self._last_look = time.monotonic()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()

    def proxies(self, worked_before=None):
        facts = {}
        for node, pool in zip(list(self._faults.nodes), NODE_POOLS, strict=True):
            working = _working(node) | (worked_before or {}).get(node.name, set())
            disturbed = time.monotonic() - self._faults.disturbed_at.get(node.name, -math.inf)
            facts[node.name] = KubeProxyFacts(working, _started(node), on_disk(node), pool, disturbed)
        return facts

    def _watch(self):
        try:
            while not self._ended.wait(0.5):
                with self.commanding:
                    if self.story.changes:
                        self._check_the_nodes()
                        with suppress(ApiFailure):
                            self._check_status()
        except Exception as error:
            self.violations.append(f"the invariants could not be checked: {error!r}")
            raise

    def _check_the_nodes(self):
        story, proxies = self.story, self.proxies()
        moves = story.moves(proxies)
        self.moves_checked += len(moves)
        # A move is judged by the earliest time at which it can have been made.
        self._report(*invariants.wrong_moves(story, moves, self._last_look), *invariants.too_much_harm(story, proxies))
        self._last_look = time.monotonic()

    def _check_status(self):
        story = self.story
        before = {node.name: _working(node) for node in list(self._faults.nodes)}
        # As `status -o json` prints it.
        status = json.loads(json.dumps(fleet_json(read_fleet(self._api), Suggestions())))
        proxies = self.proxies(before)
        self._note_changes(status, proxies)
        if status["phase"] == "Halted":
            story.bad_since.setdefault(story.newest.period, time.monotonic())
        self.successes_checked += len(list(invariants.successes(story, status)))
        self._report(*invariants.false_successes(story, status, proxies), *invariants.false_failures(story, status))
        self.status = status

    def _report(self, *violations):
        for violation in violations:
            if violation not in self.violations:
                self.violations.append(violation)
                self._note(f"VIOLATION of invariant {violation}")

    def _note_changes(self, status, proxies):
        said = {
            f"{it['name']} is": f"{it['state']}: {_COUNTDOWN.sub('', it['reason'])[:200]}" for it in status["nodes"]
        }
        for name, proxy in proxies.items():
            said[f"{name} has"] = f"{proxy.on_disk}, and works with {', '.join(sorted(proxy.working)) or 'nothing'}"
        said["the rollout is"] = status["phase"] + (f", on {status['canary']['node']}" if status["canary"] else "")
        for subject, text in said.items():
            if self._said.get(subject) != text:
                self._note(f"    {subject} {text}", shown=False)
        self._said = said


def on_disk(node):
    with suppress(OSError):
        if found := re.search(r"min-sync-period=(\w+)", node.manifest.read_text()):
            return found[1]
    return STOCK_PERIOD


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
