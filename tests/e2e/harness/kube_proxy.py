"""What a node's running kube-proxy says of itself. Asking one that is not there raises an OSError."""

import json
import re

from tests.e2e.harness.outages import Outages

PAGES = "http://127.0.0.1:10249"


class KubeProxy:
    def __init__(self, node):
        self._node = node

    def configz(self):
        (configuration,) = json.loads(self._node.get(f"{PAGES}/configz")).values()
        return configuration

    def min_sync_period(self):
        """Such as "10s"."""
        configuration = self.configz()
        return configuration.get("MinSyncPeriod") or configuration["IPTables"]["MinSyncPeriod"]  # moved in 1.31

    def started(self):
        """When the process started, which tells one instance from another."""
        return self._metric("process_start_time_seconds")

    def synced(self):
        """Whether it answers and has written its rules. Never raises."""
        try:
            return self._metric("kubeproxy_sync_proxy_rules_last_timestamp_seconds") > 0
        except OSError:
            return False

    def works_with(self, min_sync_period):
        """Never raises."""
        try:
            return self.min_sync_period() == min_sync_period and self.synced()
        except OSError:
            return False

    def has_endpoint_rule(self, service):
        """Whether iptables sends traffic for a Service, such as "default/web", to a pod. Sends no packet."""
        rules = self._node.run("iptables-save", "--table=nat").stdout.splitlines()
        return any(f'--comment "{service}"' in rule and "-j DNAT" in rule for rule in rules)

    def outages(self):
        """Each lasts from the first unanswered request until an instance has synced."""
        return Outages(lambda: self._node.get(f"{PAGES}/proxyMode"), self.synced)

    def log(self):
        """Of every instance that the node has run."""
        return (self._node.folder / "var/log/kube-proxy.log").read_text(errors="replace")

    def starts(self):
        """How many instances have got as far as to read their flags, over all boots."""
        return self.log().count("FLAG: --master=")

    def periods(self):
        """The --iptables-min-sync-period of each of those instances."""
        return re.findall(r'FLAG: --iptables-min-sync-period="(\w+)"', self.log())

    def answers(self):
        """Never raises."""
        try:
            return bool(self._node.get(f"{PAGES}/proxyMode"))
        except OSError:
            return False

    def _metric(self, name):
        series = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self._node.get(f"{PAGES}/metrics"), re.MULTILINE)
        return max(map(float, series), default=0)
