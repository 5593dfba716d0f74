"""A model of the kubelet and kube-proxy, for quick tests of the loop. tests/e2e holds the real ones to the same."""

import math
import re
from dataclasses import dataclass

from podpatch.core.pod.changes import parse
from podpatch.core.pod.checks import REACHES_CLUSTER_IP, SERVES_METRICS, SYNCS_FAMILY, ProbeResult
from podpatch.core.pod.observed import LogTail, PodInstance
from podpatch.errors import Refusal
from podpatch.manifest import stamp

CRASHES = "--kubeconfig=/crash"
NEVER_SYNCS = "--master=https://192.0.2.99"
NO_SUCH_IMAGE = "absent"
TOO_BIG = "64"
NO_IPV6 = "--cluster-cidr=10.8.0.0/15"
NO_NODE_PORTS = "--nodeport-addresses=192.0.2.0/24"
NO_CLUSTER_IP = "--masquerade-all=false"
NO_HEALTHZ = "--healthz-bind-address=127.0.0.1:10256"
NO_SERVICES = "--iptables-masquerade-bit=9"  # stands for a value that no rule knows to be wrong

STOP_SECONDS = 0.5
BACKOFF_SECONDS = 13
SYNC_SECONDS = 0.5


@dataclass
class Instance:
    uid: str
    pod: dict
    started: float

    @property
    def container(self):
        return self.pod["spec"]["containers"][0]

    @property
    def command(self):
        return self.container["command"][-1]

    @property
    def has_log(self):
        return NO_SUCH_IMAGE not in self.container["image"]


class Kubelet:
    def __init__(self, manifest, clock):
        self.manifest, self.clock = manifest, clock
        self.stopped = False
        self.version = 1  # another one derives other uids
        self.api_is_away = False
        self.api_hangs = False  # the kubelet then stops an old pod, and starts no new one
        self.open_ports = {30080}  # for the patches' checks
        self.node_is_broken = False  # every pod crashes
        self.is_being_deleted = False
        self.services_up = set()
        self.connections = []  # to Services
        self.running = None
        self.starts = []
        self._runs = {}
        self._data = b""
        self._free_at = self._retry_at = 0
        self._booted = self._written = 0

    def tick(self):
        now = self.clock()
        if self.stopped:
            return
        data = self.manifest.read_bytes() if self.manifest.exists() else b""
        updated, self._data = data != self._data, data
        self._written = now if updated else self._written
        try:
            pod = parse(data, self.manifest.name).pod
        except Refusal:
            self.running = self.running if data else None
            return
        uid = stamp.uid(pod) or stamp.short_hash([pod, self.version])  # with a pinned uid, an edit restarts nothing
        if self.running and self.running.uid != uid:
            self.running, self._free_at, self._retry_at = None, now + STOP_SECONDS, now + BACKOFF_SECONDS
        admitted = str(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]) != TOO_BIG
        if (
            not self.running
            and admitted
            and not self.api_hangs
            and now >= self._free_at
            and (updated or now >= self._retry_at)
        ):
            self.running = Instance(uid, pod, now)
            self.starts.append(self.running)
            self._runs[uid] = (self._runs[uid][0] + 1 if uid in self._runs else 0, self.running)
        if self._crashes and now >= self.running.started + 0.5:
            self._runs[uid] = (max(1, self._runs[uid][0]), self.running)

    def reboot(self):
        self.running, self._data, self._booted = None, b"", self.clock()
        self._free_at = self._retry_at = self.clock() + 2

    def kill(self):
        """The container ends, and the kubelet restarts it."""
        self._runs[self.running.uid] = (self._runs[self.running.uid][0] + 1, self.running)
        self.running.started = self.clock()

    def forget_old_pods(self):
        """As the kubelet clears the log folders of pods that have ended."""
        self.starts = [self.running]
        self._runs = {self.running.uid: self._runs[self.running.uid]}

    @property
    def _crashes(self):
        return bool(self.running and (self.node_is_broken or CRASHES in self.running.command))

    @property
    def answers(self):
        return bool(self.running and self.running.has_log and not self._crashes)

    @property
    def works(self):
        if not self.answers or NEVER_SYNCS in self.running.command:
            return False
        return self.clock() >= self.running.started + SYNC_SECONDS and not (self.api_is_away and self._is_new)

    @property
    def _is_new(self):
        return self.running.started >= self.api_is_away

    # What the agent's monitor asks of the log folders and of kube-proxy's port.

    def instances(self, manifest):
        def logged(instance):
            return (
                math.inf if instance.started >= self._written else instance.started * (instance.started >= self._booted)
            )

        newest_first = sorted(self._runs.items(), key=lambda item: -item[1][1].started)
        return tuple(PodInstance(uid, it.has_log, restarts, logged(it)) for uid, (restarts, it) in newest_first)

    def own_log_size(self, manifest):
        return 0

    def log_tail(self, manifest, uid, start):
        return LogTail("E0101 a start-up error", "stat /crash: no such file") if self._crashes else LogTail()

    def answers_healthz(self):
        return self.answers and NO_HEALTHZ not in self.running.command and not self.is_being_deleted

    def cluster_cidr(self, check):
        value = "".join(re.findall(r"--cluster-cidr=(\S+)", self.running.command)[-1:]).strip("'\"")
        if not value.startswith("$"):
            return value
        return next(it["value"] for it in self.running.container["env"] if value == f"$({it['name']})")

    def open_services(self, ports):
        self.connections += ports
        return frozenset() if NO_SERVICES in self.running.command else frozenset(ports) & self.services_up

    def probe(self, check, try_cluster_ip):
        started = self.running.started if self.answers else None
        detail = "it has synced" if self.works else "it has not synced"
        abilities = {SERVES_METRICS} if self.answers else set()
        if self.works:
            abilities |= {SYNCS_FAMILY.format("IPv4")}
            abilities |= {SYNCS_FAMILY.format("IPv6")} if NO_IPV6 not in self.running.command else set()
            routes = try_cluster_ip and NO_CLUSTER_IP not in self.running.command and not self.api_is_away
            abilities |= {REACHES_CLUSTER_IP} if routes else set()
        open_ports = set() if self.works and NO_NODE_PORTS in self.running.command else self.open_ports
        closed = next((it for it in check if (it.from_patch or it.changed_probe) and it.port not in open_ports), None)
        detail = f"no answer at port {closed.port}" if closed and self.works else detail
        return ProbeResult(check, self.clock(), self.works, self.answers, detail, started, frozenset(abilities), closed)
