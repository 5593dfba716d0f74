"""A node's report for Prometheus. The port is open to all, so no reason, log tail or manifest text appears here."""

from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.exposition import generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from podpatch import __version__
from podpatch.core.report import NodeReport, State

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def metrics_page(report: NodeReport, gated: bool) -> bytes:
    return generate_latest(_Collector(report, gated))


class _Collector(NamedTuple):
    report: NodeReport
    gated: bool

    def collect(self) -> Iterator[Metric]:
        build = GaugeMetricFamily("podpatch_build_info", "The agent's version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
        report = self.report
        yield GaugeMetricFamily("podpatch_ready", "1 if the agent lets a rollout go on.", report.ready)
        yield GaugeMetricFamily("podpatch_problem", "1 if something stops the whole agent.", bool(report.problem))
        yield GaugeMetricFamily("podpatch_gated", "1 if the node is under the startup taint.", self.gated)

        # Not `pod`, which a scrape adds for the agent's own.
        by_pod = ["static_pod"]
        state = GaugeMetricFamily("podpatch_state", "1 for the state that the pod is in.", labels=[*by_pod, "state"])
        healthy = GaugeMetricFamily("podpatch_healthy", "1 if the pod passes its check right now.", labels=by_pod)
        contested = GaugeMetricFamily(
            "podpatch_contested", "1 if another writer keeps undoing the patches.", labels=by_pod
        )
        repairs = CounterMetricFamily(
            "podpatch_repairs", "Times the manifest was patched again after drift.", labels=by_pod
        )
        rollbacks = CounterMetricFamily("podpatch_rollbacks", "Changes that failed and were undone.", labels=by_pod)
        gap = GaugeMetricFamily(
            "podpatch_handover_gap_seconds", "From the last handover's first write until the pod worked.", labels=by_pod
        )
        blocked = GaugeMetricFamily(
            "podpatch_blocked", "1 for the blocker that holds the pod's change back.", labels=[*by_pod, "blocker"]
        )
        for pod in report.pods:
            name = [pod.pod]
            # One series, not one for each of the states, which on a large fleet would be most of the bill.
            state.add_metric([*name, pod.state.value], 1)
            contested.add_metric(name, pod.state == State.CONTESTED)
            repairs.add_metric(name, pod.repairs)
            rollbacks.add_metric(name, pod.rollbacks)
            if pod.blocker:
                blocked.add_metric([*name, pod.blocker], 1)
            if pod.healthy is not None:
                healthy.add_metric(name, pod.healthy)
            if pod.gap_seconds is not None:
                gap.add_metric(name, pod.gap_seconds)
        yield from (state, blocked, healthy, contested, repairs, rollbacks, gap)
